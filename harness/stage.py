"""A submission, and the folder in which it runs."""

import hashlib
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from popkit.kernels.common.headers import cutlass_include_dirs
from popkit.task.board import Board
from popkit.task.errors import InputError

STAGED_NAME = "submission.py"
# Where a profile under a problem's own evaluator leaves its launches.
TRACES_NAME = "traces.json"


@dataclass(frozen=True)
class Submission:
    """A file's bytes, read once, so that editing it does not disturb a run."""

    path: Path
    source: bytes
    # The constants that were changed since it was read.
    settings: dict[str, str] = field(default_factory=dict)
    # A baseline is only there to be timed, and a vendor's routine may exceed a gate's limit.
    is_baseline: bool = False

    @classmethod
    def read(cls, path: Path) -> Self:
        if path.suffix in (".cu", ".cuh", ".cpp"):
            raise InputError(f"{path} is not Python; `popkit bundle` wraps CUDA in a Python file")
        try:
            return cls(path, path.read_bytes())
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.source).hexdigest()


def stage(board: Board, submission: Submission, folder: Path) -> None:
    """Write the files that the platform would put beside the submission."""
    if board.reference and board.task:
        shutil.copyfile(board.require_file("task"), folder / "task.py")
        (folder / "reference.py").write_bytes(_reference_source(board.require_file("reference")))
        (folder / STAGED_NAME).write_bytes(submission.source)
    elif board.evaluator:
        if board.evaluator.unsupported:
            raise InputError(f"the board '{board.name}' {board.evaluator.unsupported}")
        for name, source in board.evaluator.files.items():
            (folder / name).write_bytes(source.read_bytes() if source else submission.source)
    else:
        raise InputError(
            f"{board.origin}: the board '{board.name}' has no 'problem' or 'reference'; add one, "
            "or give a checkout of gpu-mode/reference-kernels with --problem"
        )


def _reference_source(reference: Path) -> bytes:
    """A user's reference is copied. One of popkit's is imported, so that it loads only once."""
    if reference.resolve().parent == Path(__file__).resolve().parent.with_name("reference"):
        return f"from popkit.reference.{reference.stem} import *\n".encode()
    return reference.read_bytes()


def cutlass_environment() -> dict[str, str]:
    """The hosted runner has CUTLASS on the include path, so submissions pass no flag for it."""
    try:
        folders = cutlass_include_dirs()
    except ModuleNotFoundError:
        return {}
    paths = [*os.environ.get("CPLUS_INCLUDE_PATH", "").split(os.pathsep), *map(str, folders)]
    return {
        "CUTLASS_PATH": str(folders[0].parent.absolute()),
        "CPLUS_INCLUDE_PATH": os.pathsep.join(dict.fromkeys(filter(None, paths))),
    }


def unstage(text: str, folder: Path, submission: Submission, board: Board | None) -> str:
    """Messages name the user's files, not their copies."""
    originals: dict[str, Path | None] = {}
    if board and board.reference:
        originals = {"task.py": board.task, "reference.py": board.reference}
    elif board and board.evaluator:
        originals = board.evaluator.files
    for name, original in (originals | {STAGED_NAME: submission.path}).items():
        text = text.replace(str(folder / name), str(original))
    return text
