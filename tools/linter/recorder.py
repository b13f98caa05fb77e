"""Stands before nvcc during `lint --compile`: asks for resource use, and records each build.

Run as a script: recorder.py NVCC ARCHITECTURE RECORDS [nvcc's arguments].
"""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

_NAMES_ARCHITECTURE = ("-arch", "-gencode", "--gpu-architecture", "--generate-code")


def main(nvcc: str, architecture: str, records: str, *given: str) -> int:
    sources = [Path(word) for word in given if word.endswith(".cu") and Path(word).is_file()]
    if not sources:
        return subprocess.run([nvcc, *given], check=False).returncode
    arguments = [re.sub(r"^(-[\w-]+=)?native$", rf"\g<1>{architecture}", word) for word in given]
    if not any(word.startswith(_NAMES_ARCHITECTURE) for word in arguments):
        arguments.append(f"-arch={architecture}")
    start = time.monotonic()
    done = subprocess.run([nvcc, "-Xptxas=-v", *arguments], stderr=subprocess.PIPE, check=False)
    seconds, log = time.monotonic() - start, done.stderr.decode(errors="replace")
    mark = re.match(r'\s*#line 1 "(.*)"', sources[0].read_text("utf-8", errors="replace"))
    name = mark[1] if mark else sources[0].name
    record = {"name": name, "seconds": seconds, "passed": done.returncode == 0, "log": log}
    draft = Path(records, f"{os.getpid()}.draft")
    draft.write_text(json.dumps(record))
    draft.replace(draft.with_suffix(".json"))
    sys.stderr.write(re.sub(r"(?m)^(ptxas info.*|\s+\d+ bytes stack frame.*)\n", "", log))
    return done.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
