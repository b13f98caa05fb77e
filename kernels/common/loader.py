"""Builds CUDA units with nvcc, side by side and cached, and calls them through ctypes."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from .builds import build_cache, build_once, cuda_programs

_BOARD_ARCH = "100a"
_NVCC_FLAGS = ("-O3", "-std=c++17", "-shared", "-Xcompiler=-fPIC", "--expt-relaxed-constexpr")
_STATUS_TEXT = """
extern "C" const char* popkit_status_text(int status) {
  return cudaGetErrorString(static_cast<cudaError_t>(status));
}
"""
_C_SCALARS: dict[str, Any] = {
    "bool": ctypes.c_bool,
    "int": ctypes.c_int,
    "int32_t": ctypes.c_int32,
    "unsigned": ctypes.c_uint,
    "unsigned int": ctypes.c_uint,
    "uint32_t": ctypes.c_uint32,
    "long": ctypes.c_long,
    "long long": ctypes.c_longlong,
    "int64_t": ctypes.c_int64,
    "unsigned long long": ctypes.c_ulonglong,
    "uint64_t": ctypes.c_uint64,
    "size_t": ctypes.c_size_t,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
}

_compilers = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
_pending_builds: list[Future[Path]] = []


class BuildError(RuntimeError):
    """nvcc is missing, or has rejected a unit."""


def _find_nvcc() -> Path:
    if nvcc := next(cuda_programs("nvcc"), None):
        return nvcc
    raise BuildError("nvcc is neither on PATH nor in $CUDA_HOME/bin: install the CUDA toolkit")


@functools.cache
def _nvcc_version(nvcc: Path) -> str:
    return subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=True).stdout


def _arch_flags() -> list[str]:
    """One target for each kind of card present, or the board's GPU where there is none."""
    cards = {torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())}
    archs = [f"{major}{minor}{'a' if major >= 9 else ''}" for major, minor in sorted(cards)]
    return [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in archs or [_BOARD_ARCH]]


def _start_build(source: str, flags: list[str]) -> Future[Path]:
    """The unit's shared object, which is compiled unless an earlier build is on disk."""
    nvcc = _find_nvcc()
    key = hashlib.sha256("\0".join([_nvcc_version(nvcc), *flags, source]).encode()).hexdigest()

    def build(output: Path) -> None:
        unit = output.with_name("unit.cu")
        unit.write_text(source, encoding="utf-8")
        command = [str(nvcc), str(unit), "-o", str(output), *flags]
        done = subprocess.run(command, capture_output=True, errors="replace", check=False)
        if done.returncode:
            raise BuildError(f"nvcc failed:\n{done.stdout}{done.stderr}")

    return _compilers.submit(build_once, build_cache("kernels") / f"{key[:32]}.so", build)


def _argument_types(source: str, name: str) -> list[Any]:
    """Read the ctypes of a function's parameters from its declaration."""
    code = re.sub(r"//[^\n]*|/\*.*?\*/", " ", source, flags=re.DOTALL)
    found = re.search(rf'extern\s+"C"\s+int\s+{name}\s*\(([^)]*)\)', code)
    if found is None:
        raise AttributeError(f'the unit declares no extern "C" int {name}(...)')
    types: list[Any] = []
    for parameter in found[1].split(","):
        words = [word for word in parameter.split() if word not in ("const", "void")]
        if "*" in parameter:
            types.append(ctypes.c_void_p)
        elif words:
            scalar = _C_SCALARS.get(" ".join(words)) or _C_SCALARS.get(" ".join(words[:-1]))
            if scalar is None:
                raise TypeError(f"{name}: cannot pass `{parameter.strip()}` from Python")
            types.append(scalar)
    return types


def _bind_launcher(unit: ctypes.CDLL, name: str, types: list[Any]) -> Callable[..., None]:
    function, status_text = unit[name], unit["popkit_status_text"]
    function.argtypes, status_text.restype = types, ctypes.c_char_p
    pointers = [i for i, kind in enumerate(types) if kind is ctypes.c_void_p]
    count = len(types)

    def launcher(*arguments: Any) -> None:
        if len(arguments) != count:
            raise TypeError(f"{name} takes {count} arguments, not {len(arguments)}")
        values = list(arguments)
        for i in pointers:
            if values[i] is not None:
                values[i] = values[i].data_ptr()
        status = function(*values)
        if status:
            raise RuntimeError(f"{name}: CUDA error {status}: {status_text(status).decode()}")

    def launcher_on_device(*arguments: Any) -> None:
        devices = (x.get_device() for x in arguments if isinstance(x, torch.Tensor))
        with torch.cuda.device(next(devices, -1)):
            launcher(*arguments)

    return launcher_on_device if torch.cuda.device_count() > 1 else launcher


class Library:
    """A CUDA unit. Its `extern "C" int` functions are attributes, and return a CUDA status.

    A pointer parameter takes a tensor or None. A call runs on its first tensor's device.
    The build starts at once, in the background; the first call waits for it.
    """

    def __init__(
        self,
        source: str,
        *,
        libraries: Sequence[str] = (),
        include_dirs: Sequence[str | Path] = (),
        flags: Sequence[str] = (),
    ) -> None:
        options = [*_NVCC_FLAGS, *_arch_flags(), *flags]
        options += [f"-I{folder}" for folder in include_dirs]
        options += [f"-l{library}" for library in libraries]
        self._source = source
        self._build = _start_build(source + _STATUS_TEXT, options)
        _pending_builds.append(self._build)

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name.startswith("_"):
            raise AttributeError(name)
        types = _argument_types(self._source, name)
        launcher = _bind_launcher(ctypes.CDLL(str(self._build.result())), name, types)
        vars(self)[name] = launcher  # Later look-ups no longer come here.
        return launcher


def finish_builds() -> None:
    """Wait for every unit, so that no compiler runs during a timed call."""
    while _pending_builds:
        _pending_builds.pop(0).result()
