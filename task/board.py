"""What popkit knows of a leaderboard, whether from leaderboard.yaml or from a problem folder."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from popkit.task.errors import InputError
from popkit.task.spec import Spec

RANKINGS = ("geom", "mean", "last")
# The platform's names for cards, where they are not part of the name that the driver gives.
_CARDS = {"NVIDIA": "B200", "B200_Nebius": "B200", "L4x4": "L4"}


def is_card(gpu: str, driver_name: str) -> bool:
    """Whether the platform's `gpu` is the card that the driver calls `driver_name`."""
    return _CARDS.get(gpu, gpu) in re.split(r"[ -]", driver_name)


@dataclass(frozen=True)
class Timeouts:
    """Seconds that the platform gives each stage."""

    test: int = 180
    benchmark: int = 180
    ranked: int = 180


@dataclass(frozen=True)
class Timing:
    """Where the boards' timing protocols differ."""

    # Timed input k has the seed `seed + first_seed_offset + 42 k`.
    first_seed_offset: int = 0
    # Before a ranked run, the "first" case or "every" case is timed and the result dropped.
    warm_up: str = "first"


@dataclass(frozen=True)
class Evaluator:
    """A problem folder's own evaluator."""

    folder: Path
    main: str
    # Staged name -> source. The submission's source is None.
    files: dict[str, Path | None]
    # The folder's starter submission, if it has one.
    starter: Path | None = None
    gpus: tuple[str, ...] = ()
    # Why popkit cannot run this problem anywhere; empty if it can.
    unsupported: str = ""


@dataclass(frozen=True)
class Board:
    """A leaderboard. It is run by `task` and `reference`, or else by `evaluator`."""

    name: str
    # The file that defines the board.
    origin: Path
    gpu: str = "B200"
    hosted: bool = True
    description: str = ""
    ranking_by: str = "geom"
    tests: tuple[Spec, ...] = ()
    benchmarks: tuple[Spec, ...] = ()
    timeouts: Timeouts = Timeouts()
    timing: Timing = Timing()
    # Without a GPU, each of these keys of an official case is cut down to its limit.
    cpu_limits: dict[str, int] = field(default_factory=dict)
    task: Path | None = None
    reference: Path | None = None
    evaluator: Evaluator | None = None
    # `popkit bundle` makes `bundle` from `entry`, and `baseline` from `baseline_entry`.
    entry: Path | None = None
    bundle: Path | None = None
    baseline_entry: Path | None = None
    baseline: Path | None = None
    # The line of `origin` that gives each key, where that is a leaderboard.yaml.
    lines: dict[str, int] = field(default_factory=dict, compare=False)

    def place(self, key: str) -> str:
        """`file:line` of a key; the file alone for a key that is inherited or left out."""
        return f"{self.origin}:{self.lines[key]}" if key in self.lines else str(self.origin)

    def require_file(self, key: str) -> Path:
        """The path under `key`, which is checked only when a command needs it."""
        path: Path = getattr(self, key)
        if not path.is_file():
            raise InputError(f"{self.place(key)}: boards.{self.name}.{key}: no file {path}")
        return path

    def cut_for_cpu(self, spec: Spec) -> Spec:
        return spec | {key: cap for key, cap in self.cpu_limits.items() if spec.get(key, 0) > cap}

    def describe_cpu_limits(self) -> str:
        return ", ".join(f"{key} ≤ {cap}" for key, cap in self.cpu_limits.items())
