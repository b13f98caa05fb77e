"""Where the CUTLASS headers are."""

import importlib.util
import os
from pathlib import Path


def cutlass_include_dirs() -> list[Path]:
    """Those of $CUTLASS_PATH, which the hosted runner sets, or else of the nvidia-cutlass wheel."""
    roots = [Path(root)] if (root := os.environ.get("CUTLASS_PATH")) else []
    if (wheel := importlib.util.find_spec("cutlass_library")) and wheel.origin:
        roots.append(Path(wheel.origin).parent / "source")
    for folder in roots:
        if (folder / "include" / "cutlass").is_dir():
            return [folder / "include", folder / "tools" / "util" / "include"]
    raise ModuleNotFoundError("no CUTLASS headers: install nvidia-cutlass, or set CUTLASS_PATH")
