"""Handing a file to the platform's own `popcorn` command, and reading the real verdict.

That command exits 0 after a failed test, and mixes text with its JSON.
"""

import json
import re
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reason: str
    result: dict[str, Any] | None = None  # the command's JSON, as it gave it


def run_popcorn(
    program: str, file: Path, leaderboard: str, gpu: str, mode: str, say: Callable[[str], None]
) -> Verdict:
    """Submit, and wait for the end. `say` gets the command's progress, line by line."""
    flags = [f"--leaderboard={leaderboard}", f"--gpu={gpu}", f"--mode={mode}", "--no-tui"]
    command = [program, "submit", str(file.absolute()), *flags]
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE
        ) as process:
            try:
                for line in process.stderr or ():
                    say(line.decode(errors="replace").rstrip())
            except BaseException:
                process.kill()
                raise
        output.seek(0)
        text = output.read().decode(errors="replace")
    result = _find_result(text)
    if result is None and text.strip():
        say(text.strip())
    if process.returncode:
        return Verdict(False, f"popcorn exited with status {process.returncode}", result)
    if result is None:
        return Verdict(False, "popcorn printed no result; see `popcorn submissions list`")
    reason = _failure(result, mode)
    return Verdict(reason is None, reason or "every run passed", result)


def _find_result(text: str) -> dict[str, Any] | None:
    for start in reversed(list(re.finditer(r"^\{", text, re.MULTILINE))):
        with suppress(ValueError):
            result: dict[str, Any] = json.JSONDecoder().raw_decode(text, start.start())[0]
            runs = result.get("runs")
            if isinstance(runs, list) and all(isinstance(run, dict) for run in runs):
                return result
    return None


def _failure(result: dict[str, Any], mode: str) -> str | None:
    for run in result["runs"]:
        if run.get("passed") is not True:
            return f"the {'secret' if run.get('secret') else 'public'} {run.get('mode')} run failed"
    if result.get("done") is not True:
        return "the submission has not finished"
    # A score ranks only if the secret chain reached its end too.
    for secret in (False, True) if mode == "leaderboard" else (False,):
        if not any(
            r.get("mode") == mode and bool(r.get("secret")) == secret for r in result["runs"]
        ):
            return f"there is no {'secret' if secret else 'public'} {mode} run"
    return None
