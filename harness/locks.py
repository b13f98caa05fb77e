"""The build folders of torch's `load_inline`, whose locks outlive a build that is killed."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from popkit.kernels.common.builds import user_cache


def _builds_root() -> Path:
    chosen = os.environ.get("TORCH_EXTENSIONS_DIR")
    return Path(chosen or user_cache() / "torch_extensions").resolve()


def separate_builds(position: int) -> dict[str, str]:
    """The environment for one of several files that are compared.

    torch keeps one build for each extension name, which versions of a file usually share.
    """
    return {"TORCH_EXTENSIONS_DIR": str(_builds_root() / f"popkit-{position}")} if position else {}


def process_folders() -> Iterator[Path]:
    return (entry for entry in Path("/proc").iterdir() if entry.name.isdigit())


def open_locks(process: Path) -> Iterator[Path]:
    with suppress(OSError):
        for descriptor in (process / "fd").iterdir():
            with suppress(OSError):
                if (target := descriptor.readlink()).name == "lock":
                    yield target


def remove_build_locks(locks: Iterable[Path]) -> None:
    """Of a killed process's locks, only those in a build folder are known to be torch's."""
    for lock in locks:
        if lock.with_name("main.cpp").exists() or lock.with_name("build.ninja").exists():
            lock.unlink(missing_ok=True)


def remove_stale_locks() -> None:
    """Remove the lock of any `load_inline` build that was killed; torch would wait on it forever.

    A live build keeps its lock open, which tells the two apart.
    """
    root = _builds_root()
    if locks := {*root.glob("*/lock"), *root.glob("*/*/lock")}:
        for lock in locks - {path for entry in process_folders() for path in open_locks(entry)}:
            lock.unlink(missing_ok=True)
