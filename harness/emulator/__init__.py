"""Runs CUDA source on the CPU, for machines without a GPU."""

import ctypes
import hashlib
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from popkit.harness.emulator.inline import emulate_load_inline
from popkit.harness.emulator.toolchain import (
    RUNTIME_NAME,
    run_gxx,
    sanitizing,
)
from popkit.harness.emulator.translate import NOT_EMULABLE, NotEmulableError
from popkit.kernels.common.builds import build_cache, build_once
from popkit.task.errors import InputError

__all__ = [
    "NotEmulableError",
    "activate",
    "not_emulable_cause",
    "sanitizer_environment",
    "steps",
    "synchronize",
]

_GPU_PACKAGE = re.compile(r"No module named '(triton|cutlass|cuda|cupy|nvmath|helion)\b")


def _stand_in_folder() -> Path:
    """A folder whose only program is `nvcc`, bound to this interpreter and this package."""
    program = (
        f"import sys; sys.path.insert(0, {str(Path(__file__).parents[3])!r}); "
        f"from {__name__}.nvcc import main; sys.exit(main(sys.argv[1:]))"
    )
    command = shlex.join([sys.executable, "-I", "-c", program])
    script = f'#!/bin/sh\nLD_PRELOAD= exec {command} "$@"\n'

    def write(path: Path) -> None:
        path.write_text(script)
        path.chmod(0o755)

    folder = build_cache("emulator") / f"bin-{hashlib.sha256(script.encode()).hexdigest()[:16]}"
    try:
        return build_once(folder / "nvcc", write).parent
    except OSError as error:
        raise InputError(f"cannot keep builds: {error}; set POPKIT_CACHE to a folder") from None


def not_emulable_cause(error: BaseException | str) -> str | None:
    """Why the error shows a need for a real GPU, or None if it is a failure on any machine."""
    text = str(error)
    if reason := re.search(f"{NOT_EMULABLE}.*", text):
        return reason[0]
    if os.environ.get("POPKIT_EMULATOR") and (package := _GPU_PACKAGE.search(text)):
        return f"{NOT_EMULABLE}the package {package[1]} runs only on a GPU"
    return None


def _ask_runtime(name: str, result: Any) -> Any:
    """Call a function of the runtime. Gives None if no kernel has been loaded."""
    try:
        function = ctypes.CDLL(RUNTIME_NAME, os.RTLD_NOLOAD)[name]
    except OSError:
        return None
    function.restype = result
    return function()


def synchronize() -> None:
    """Raise if a kernel has faulted and its caller ignored the status, as torch does on a card."""
    if fault := _ask_runtime("emu_unreported_fault", ctypes.c_char_p):
        raise RuntimeError(f"CUDA error: {fault.decode(errors='replace')}")


def steps() -> int:
    """How often an emulated thread has waited or ended: a measure of work that needs no clock."""
    return int(_ask_runtime("emu_steps", ctypes.c_uint64) or 0)


def sanitizer_environment() -> dict[str, str]:
    """Variables to start a process with; `activate` then turns the sanitizers on in it."""
    # The C++ library is preloaded too, or the sanitizer cannot intercept torch's exceptions.
    names = ("libasan.so", "libstdc++.so")
    libraries = [run_gxx(f"-print-file-name={name}").strip() for name in names]
    if not all(Path(library).is_absolute() for library in libraries):
        raise NotEmulableError("g++ has no AddressSanitizer library: install libasan")
    return {
        "POPKIT_EMULATOR": "sanitize",
        "LD_PRELOAD": ":".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:alloc_dealloc_mismatch=0"
        ":allocator_may_return_null=1:print_legend=0:redzone=256",
        "UBSAN_OPTIONS": "print_stacktrace=1:halt_on_error=1",
    }


def activate() -> None:
    """From now on, CUDA that this process builds runs on the CPU, on CPU tensors.

    In a process started with `sanitizer_environment()`, accesses out of bounds and undefined
    behaviour end it with a report, and blocks, warps and lanes run in a shuffled order.
    """
    from popkit.harness.emulator.torch_support import patch_torch

    if sanitizing():
        if not hasattr(ctypes.CDLL(None), "__asan_init"):
            raise RuntimeError("sanitize needs a process started with sanitizer_environment()")
        os.environ.setdefault("POPKIT_EMULATOR_ORDER", "1")
    os.environ["POPKIT_EMULATOR"] = "sanitize" if sanitizing() else "plain"
    folder = str(_stand_in_folder())
    others = [entry for entry in os.get_exec_path() if entry != folder]
    os.environ["PATH"] = os.pathsep.join([folder, *others])
    patch_torch()
    emulate_load_inline()
