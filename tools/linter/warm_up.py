"""The child of `lint --compile`: runs submission.py while torch reports the header's card."""

import inspect
import os
import runpy
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.utils import cpp_extension

_LOAD_INLINE = inspect.signature(cpp_extension.load_inline)


class BuildError(RuntimeError):
    """A compiler has rejected the sources."""


def _compile(command: list[str]) -> None:
    done = subprocess.run(command, capture_output=True, errors="replace", check=False)
    if done.returncode:
        raise BuildError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")


def _compile_inline(*arguments: Any, **keywords: Any) -> mock.Mock:
    """Compile as `load_inline` does, but do not link: that would need a CUDA build of torch."""
    given = _LOAD_INLINE.bind(*arguments, **keywords).arguments
    folder, name = Path(tempfile.mkdtemp(dir=Path.cwd())), given["name"]
    includes = [*cpp_extension.include_paths(), sysconfig.get_path("include")]
    common = [f"-I{path}" for path in [*(given.get("extra_include_paths") or []), *includes]]
    common += [f"-DTORCH_EXTENSION_NAME={name}", "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE"]
    cuda_flags = [*cpp_extension.COMMON_NVCC_FLAGS, *(given.get("extra_cuda_cflags") or [])]
    host_flags = [f"-Xcompiler={flag}" for flag in given.get("extra_cflags") or []]
    commands = []
    for key, suffix, headers, flags in (
        ("cpp_sources", "cpp", ["torch/extension.h"], host_flags),
        ("cuda_sources", "cu", ["torch/types.h", "cuda.h", "cuda_runtime.h"], cuda_flags),
    ):
        if sources := given.get(key):
            lines = [] if given.get("no_implicit_headers") else [f"#include <{h}>" for h in headers]
            source = folder / f"{name}.{suffix}"
            lines += [sources] if isinstance(sources, str) else sources
            source.write_text("\n".join(lines), encoding="utf-8")
            words = " ".join(flags).split()
            standard = [] if any("-std=" in word for word in words) else ["-std=c++20"]
            commands.append(
                ["nvcc", "-c", str(source), "-o", f"{source}.o", *common, *standard, *words]
            )
    with ThreadPoolExecutor() as compilers:
        list(compilers.map(_compile, commands))
    return mock.Mock()


def main(architecture: str, recorder: str) -> None:
    answers = int(os.environ.pop("POPCORN_FD"))
    os.environ["PATH"] = os.pathsep.join([recorder, *os.get_exec_path()])
    capability = divmod(int(architecture.removeprefix("sm_").removesuffix("a")), 10)
    card: dict[str, Any] = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "get_device_capability": lambda device=None: capability,
    }
    sys.argv = ["submission.py"]
    with (
        mock.patch.multiple(torch.cuda, **card),
        mock.patch.object(cpp_extension, "load_inline", _compile_inline),
    ):
        try:
            runpy.run_path(str(Path("submission.py").absolute()), run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise
    os.write(answers, b"finished\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
