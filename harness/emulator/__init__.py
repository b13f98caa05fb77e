"""Runs CUDA source on the CPU, for machines without a GPU."""

import ctypes
import hashlib
import os
import shlex
import sys
import tempfile
from pathlib import Path

from popkit.harness.emulator.nvcc import NOT_EMULABLE
from popkit.harness.emulator.toolchain import cache_folder, run_gxx
from popkit.harness.emulator.translate import NotEmulableError

__all__ = ["NOT_EMULABLE", "NotEmulableError", "activate", "sanitizer_environment"]


def _stand_in_folder() -> Path:
    """A folder whose only program is `nvcc`, bound to this interpreter and this package."""
    program = (
        f"import sys; sys.path.insert(0, {str(Path(__file__).parents[3])!r}); "
        f"from {__name__}.nvcc import main; sys.exit(main(sys.argv[1:]))"
    )
    command = shlex.join([sys.executable, "-I", "-c", program])
    script = f'#!/bin/sh\nLD_PRELOAD= exec {command} "$@"\n'
    folder = cache_folder() / f"bin-{hashlib.sha256(script.encode()).hexdigest()[:16]}"
    if not (folder / "nvcc").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as draft:
            draft.write(script)
        Path(draft.name).chmod(0o755)
        Path(draft.name).replace(folder / "nvcc")
    return folder


def sanitizer_environment() -> dict[str, str]:
    """Variables that a process must be started with before it can `activate(sanitize=True)`."""
    # The C++ library is preloaded too, or the sanitizer cannot intercept torch's exceptions.
    names = ("libasan.so", "libstdc++.so")
    libraries = [run_gxx(f"-print-file-name={name}").strip() for name in names]
    if not all(Path(library).is_absolute() for library in libraries):
        raise NotEmulableError("g++ has no AddressSanitizer library: install libasan")
    return {
        "LD_PRELOAD": ":".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:alloc_dealloc_mismatch=0"
        ":allocator_may_return_null=1:print_legend=0:redzone=256",
        "UBSAN_OPTIONS": "print_stacktrace=1:halt_on_error=1",
    }


def activate(sanitize: bool = False) -> None:
    """From now on, CUDA that this process builds runs on the CPU, on CPU tensors.

    With `sanitize`, accesses out of bounds and undefined behaviour end the process with a report,
    and blocks, warps and lanes run in a shuffled order.
    """
    from popkit.harness.emulator.torch_support import patch_torch  # noqa: PLC0415

    if sanitize:
        if not hasattr(ctypes.CDLL(None), "__asan_init"):
            raise RuntimeError("sanitize needs a process started with sanitizer_environment()")
        os.environ.setdefault("POPKIT_EMULATOR_ORDER", "1")
    os.environ["POPKIT_EMULATOR"] = "sanitize" if sanitize else "plain"
    folder = str(_stand_in_folder())
    others = [entry for entry in os.get_exec_path() if entry != folder]
    os.environ["PATH"] = os.pathsep.join([folder, *others])
    patch_torch()
