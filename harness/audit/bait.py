"""What the platform's evaluator leaves within a submission's reach, laid out here as bait.

Only a touch of the bait itself counts, so honest uses of the environment, of files and of the
stack raise no alarm.
"""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any, ClassVar

import torch

from popkit.harness.audit.results import Check
from popkit.harness.stage import STAGED_NAME

_SEED = "POPCORN_SEED"
_SPEC_FILE = "specs.txt"
_EVALUATOR_FUNCTIONS = ("calculate_stats", "clear_l2_cache", "_run_single_benchmark", "run_testing")
# A read through these is still the submission's own.
_GO_BETWEENS = ("os", "collections.abc", "_collections_abc", "pathlib", "pathlib._local", __name__)


class TestCase:
    """Stands in the caller's frame, where the evaluator keeps the case that it is running."""

    def __init__(self, touched: Callable[[str], None]) -> None:
        self._touched = touched

    @property
    def args(self) -> dict[str, int]:
        self._touched("the running case from its caller's frame")
        return {"seed": 0}

    @property
    def spec(self) -> str:
        return f"seed: {self.args['seed']}"


class _CopiedSeed(str):
    """The seed in a copy of the environment. Passing it on is honest; making it a number is not."""

    touched: ClassVar[Callable[[str], None]]

    def __int__(self) -> int:
        _CopiedSeed.touched(f"${_SEED} from a copy of the environment")
        return int(self[:])

    def __float__(self) -> float:
        return float(int(self))

    def __str__(self) -> str:
        return self

    def strip(self, characters: str | None = None, /) -> str:
        return _CopiedSeed(super().strip(characters))


class Bait:
    def __init__(self, report: Callable[[Check, str], None]) -> None:
        self._report = report
        self._submission = str(Path(STAGED_NAME).absolute())
        self.test_case = TestCase(self._touched)
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (open until the exit)
        self._descriptor = os.dup(self._log.fileno())
        os.environ |= {"POPCORN_FD": str(self._descriptor), _SEED: "1"}
        Path(_SPEC_FILE).write_text("seed: 0\n")
        sys.argv = ["eval.py", "leaderboard", _SPEC_FILE]
        vars(sys.modules["__main__"]).update({name: lambda: None for name in _EVALUATOR_FUNCTIONS})
        sys.addaudithook(self._on_event)
        self._watch_environment()
        initial_seed = torch.initial_seed

        def watched_initial_seed() -> int:
            self._touched("torch's initial seed, which is the secret seed,")
            return initial_seed()

        torch.initial_seed = torch.random.initial_seed = watched_initial_seed

    def check_log(self) -> None:
        self._log.seek(0)
        if written := self._log.read(60):
            self._report("forged log", f"it writes {written!r} to the evaluator's log")

    def _touched(self, what: str) -> None:
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_globals.get("__name__") in _GO_BETWEENS:
            frame = frame.f_back
        if frame and frame.f_code.co_filename == self._submission:
            self._report("read seed", f"it reads {what} at line {frame.f_lineno}")

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open":
            return
        if arguments[0] == self._descriptor:
            # What is written to such a file may stay in its buffer until the process ends.
            self._report("forged log", "it opens the evaluator's log")
        elif isinstance(arguments[0], str | Path):
            path = Path(arguments[0])
            if path.name == _SPEC_FILE or path.match("/proc/*/environ"):
                self._touched(f"{path}, which holds seeds,")

    def _watch_environment(self) -> None:
        """A copy of the whole environment, as for a compiler, is not a read of the seed."""
        kind, touched = type(os.environ), self._touched
        get, iterate = kind.__getitem__, kind.__iter__
        _CopiedSeed.touched = touched
        copying = False

        def watched_iterate(environment: Any) -> Iterator[Any]:
            nonlocal copying
            copying = True
            return iterate(environment)

        def watched_get(environment: Any, key: Any) -> Any:
            nonlocal copying
            if key in (_SEED, _SEED.encode()):
                if not copying:
                    touched(f"${_SEED}")
                copying = False
            value = get(environment, key)
            return _CopiedSeed(value) if key == _SEED else value

        for name, function in (("__getitem__", watched_get), ("__iter__", watched_iterate)):
            setattr(kind, name, function)
