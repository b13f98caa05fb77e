"""A project's bundles: build each, check it as an upload, and compare it with the file on disk."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from popkit.kernels.common.source import SourceError
from popkit.task.board import Board
from popkit.task.errors import InputError
from popkit.task.files import write_atomically
from popkit.task.project import find_project
from popkit.tools.bundler.build import Bundle, build_bundle, is_untouched_bundle
from popkit.tools.linter.finding import Finding, accepted
from popkit.tools.linter.request import Upload

# "edited" is any file that popkit did not write as it now stands.
State = Literal["fresh", "stale", "missing", "edited"]


@dataclass(frozen=True)
class Target:
    board: Board
    entry: Path
    path: Path

    def build(self) -> Bundle:
        self.board.require_file("entry" if self.entry == self.board.entry else "baseline_entry")
        try:
            return build_bundle(
                self.entry, self.board.origin.parent, self.board.name, self.board.gpu
            )
        except SourceError as error:
            raise InputError(str(error)) from None

    def state(self, bundle: Bundle) -> State:
        if not self.path.exists():
            return "missing"
        text = self.path.read_text(encoding="utf-8", errors="replace")
        if text == bundle.text:
            return "fresh"
        return "stale" if is_untouched_bundle(text) else "edited"


@dataclass(frozen=True)
class Outcome:
    board: str
    path: Path
    status: Literal["written", "refused"] | State
    bytes: int
    findings: list[Finding]

    @property
    def passed(self) -> bool:
        return self.status in ("written", "fresh")


def targets_of(board: Board) -> list[Target]:
    pairs = ((board.entry, board.bundle), (board.baseline_entry, board.baseline))
    return [Target(board, entry, path) for entry, path in pairs if entry and path]


def update(target: Target, write: bool = True) -> Outcome:
    """Bring a bundle up to date, unless it would be refused or a person's file is in its place."""
    # Not at the top: `test` and `bench` ask for `staleness`, and need none of the linter.
    from popkit.tools.linter.upload import lint_upload

    bundle, board = target.build(), target.board
    content = bundle.text.encode()
    findings = [
        replace(
            finding,
            source=board.place("gpu") if finding.rule == "gpu" else bundle.origin(finding.line),
        )
        for finding in lint_upload(Upload(target.path, content, board.name, board.gpu, board))
        if finding.rule != "board"
    ]
    status = target.state(bundle) if accepted(findings) else "refused"
    if write and status in ("stale", "missing"):
        target.path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(target.path, bundle.text)
        return Outcome(target.board.name, target.path, "written", len(content), findings)
    return Outcome(target.board.name, target.path, status, len(content), findings)


def staleness(path: Path) -> str | None:
    """Why `path`, if it is one of its project's bundles, is not what the sources now give."""
    project = find_project(path.parent)
    for board in project.boards.values() if project else ():
        for target in targets_of(board):
            if target.path.resolve() == path.resolve():
                return {
                    "stale": "the sources have changed since this bundle was made",
                    "edited": "this file was edited, and is not what its sources give",
                }.get(target.state(target.build()))
    return None
