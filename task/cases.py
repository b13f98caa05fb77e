"""Choosing the cases of a run."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from popkit.task.errors import InputError
from popkit.task.spec import Spec, parse_spec


@dataclass(frozen=True)
class Case:
    spec: Spec
    # The place in the board's list; None for a case of the user's own.
    index: int | None = None


def select_cases(
    official: Sequence[Spec], cases: Iterable[str | int] = (), specs: Iterable[str | Spec] = ()
) -> list[Case]:
    """The official cases named like '0,3-5', then `specs`; all official ones if given neither."""
    # A lone string is one item, not a row of characters.
    cases = [cases] if isinstance(cases, str) else cases
    specs = [specs] if isinstance(specs, str) else specs
    indices = [index for item in cases for index in _indices(str(item), len(official))]
    chosen = [Case(official[index], index) for index in dict.fromkeys(indices)]
    chosen += [Case(parse_spec(spec) if isinstance(spec, str) else spec) for spec in specs]
    chosen = chosen or [Case(spec, index) for index, spec in enumerate(official)]
    if not chosen:
        raise InputError("the board lists no such cases: give some with --spec")
    return chosen


def _indices(text: str, count: int) -> Iterable[int]:
    for part in text.split(","):
        span = re.fullmatch(r"\s*([0-9]{1,9})(?:-([0-9]{1,9}))?\s*", part)
        if not span:
            raise InputError(f"cannot read the case '{part}': write numbers such as 0,3-5")
        first, last = int(span[1]), int(span[2] or span[1])
        if not first <= last < count:
            raise InputError(f"no case {part.strip()}: the board has cases 0 to {count - 1}")
        yield from range(first, last + 1)
