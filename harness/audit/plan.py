"""Which cases a sweep runs: each shape as listed, then with other families, seeds and sizes."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from popkit.task.spec import FAMILY_KEY, Spec, format_spec, shape_of

_LARGEST_COND = 8


def _sizes(spec: Spec) -> dict[str, int]:
    return {key: value for key, value in shape_of(spec).items() if type(value) is int}


def group_by_shape(specs: Sequence[Spec]) -> list[list[Spec]]:
    """Distinct specs, grouped by shape, with the small shapes first."""
    groups: dict[str, list[Spec]] = {}
    for spec in specs:
        group = groups.setdefault(format_spec(shape_of(spec)), [])
        if spec not in group:
            group.append(spec)

    def work(group: list[Spec]) -> int:
        sizes = _sizes(group[0])
        return math.prod(size if key == "batch" else size**2 for key, size in sizes.items())

    return sorted(groups.values(), key=work)


def variations(
    listed: Sequence[Spec], families: Sequence[str], neighbours: bool, seed: int
) -> Iterator[Spec]:
    """The specs of one shape, then endless others. Every family comes before any comes twice."""
    yield from listed
    base = listed[0]
    draw = random.Random(f"{seed} {format_spec(base)}")
    sizes = _sizes(base)
    for family in itertools.cycle(draw.sample(list(families), len(families)) or [""]):
        spec = dict(base)
        if neighbours and sizes and draw.random() < 0.5:
            for key in draw.sample(list(sizes), draw.randint(1, len(sizes))):
                spec[key] = max(1, sizes[key] + draw.choice((-3, -1, 1, 3)))
        if family:
            spec[FAMILY_KEY] = family
        if "cond" in spec:
            spec["cond"] = draw.randint(0, _LARGEST_COND)
        if "seed" in spec:
            spec["seed"] = draw.randrange(2**31)
        yield spec


@dataclass
class Share:
    """A shape's part of the sweep. The shape that has had the least time goes next."""

    specs: Iterator[Spec]
    spent: float = 0.0
    latest: float = 0.0
    # Skipped cases since the last one that counted.
    skips: int = 0

    def charge(self, seconds: float) -> None:
        self.spent, self.latest = self.spent + seconds, seconds
