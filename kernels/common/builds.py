"""Where CUDA's programs are, and how finished builds are kept."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path


def cuda_programs(name: str) -> Iterator[Path]:
    """The programs of that name on PATH, then the one in $CUDA_HOME/bin."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    for folder in (*os.get_exec_path(), str(toolkit / "bin")):
        if found := shutil.which(name, path=folder):
            yield Path(found).absolute()


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def build_cache(kind: str) -> Path:
    return Path(os.environ.get("POPKIT_CACHE") or user_cache() / "popkit").resolve() / kind


def build_once(target: Path, build: Callable[[Path], None]) -> Path:
    """Unless `target` exists, have `build` write it in a scratch folder, and move it in place."""
    if target.exists():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    # The system drops this lock with its process, so a killed build blocks nobody.
    with target.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
                build(Path(scratch, target.name))
                Path(scratch, target.name).replace(target)
    return target
