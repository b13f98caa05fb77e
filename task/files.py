"""Writing results to files."""

import dataclasses
import math
import os
import shutil
from pathlib import Path
from typing import Any


def plain(value: Any) -> Any:
    """Dataclasses and paths as JSON values. A number that is not finite becomes null."""
    if dataclasses.is_dataclass(value):
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def write_atomically(path: Path, text: str) -> None:
    """A kill, or a second writer, never leaves half a file."""
    if path.exists() and not path.is_file():  # /dev/stdout, or a pipe: nothing to replace
        path.write_bytes(text.encode())
        return
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(text.encode())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
