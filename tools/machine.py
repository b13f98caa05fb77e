"""The compilers, packages and cards of this machine, found without importing torch."""

import importlib.metadata
import platform
import re
import shutil
import subprocess
from pathlib import Path

from popkit.kernels.common.builds import cuda_programs
from popkit.kernels.common.headers import cutlass_include_dirs


def _output(*command: str | Path) -> str:
    try:
        done = subprocess.run(
            command, capture_output=True, errors="replace", timeout=20, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout


def find_nvcc() -> Path | None:
    """NVIDIA's compiler; the emulator's stand-in for it is passed over."""
    compilers = cuda_programs("nvcc")
    return next((nvcc for nvcc in compilers if "NVIDIA" in _output(nvcc, "--version")), None)


def find_popcorn() -> str | None:
    """The platform's official command line."""
    return shutil.which("popcorn") or shutil.which("popcorn-cli")


def gpu_names() -> list[str]:
    return _output("nvidia-smi", "--query-gpu=name", "--format=csv,noheader").splitlines()


def version_of(name: str) -> str | None:
    """Of Python, nvcc, g++, CUTLASS or an installed distribution; None if it is not here."""
    try:
        match name:
            case "Python":
                return platform.python_version()
            case "nvcc":
                nvcc = find_nvcc()
                found = nvcc and re.search(r"release ([\d.]+)", _output(nvcc, "--version"))
                return found[1] if found else None
            case "g++":
                return _output("g++", "-dumpfullversion").strip() or None
            case "CUTLASS":
                header = (cutlass_include_dirs()[0] / "cutlass" / "version.h").read_text("utf-8")
                return ".".join(re.findall(r"#define CUTLASS_(?:MAJOR|MINOR|PATCH) (\d+)", header))
        return importlib.metadata.version(name)
    except (ModuleNotFoundError, OSError):
        return None
