"""The board's timing protocol, and the quick form of it. Runs in the child."""

import time
from typing import Any

from popkit.harness import card
from popkit.harness.calls import call_and_check, check_calls, clone, tensors
from popkit.harness.results import Stats
from popkit.harness.session import Session
from popkit.task.spec import Spec

# A sample covers as many inputs as fill this many bytes, up to the limit.
_TARGET_BYTES = 2**28
_MAX_INPUTS = 50
_SEED_STEP = 42
_MAX_WARM_UPS = 4


class Workload:
    """The inputs of one timed case. The same tensors go to the kernel in every repeat."""

    def __init__(
        self, session: Session, spec: Spec, first_seed_offset: int, gated: bool = True
    ) -> None:
        def generate(k: int) -> Any:
            shift = first_seed_offset + _SEED_STEP * k
            return session.generate(
                {**spec, "seed": spec["seed"] + shift} if "seed" in spec else spec
            )

        first = generate(0)
        size = sum(tensor.nbytes for tensor in tensors(first))
        count = max(1, min(_MAX_INPUTS, _TARGET_BYTES // max(size, 1)))
        self.session, self.gated = session, gated
        self.inputs = [first, *map(generate, range(1, count))]
        self.originals = clone(self.inputs)
        self.outputs, self.first_check = call_and_check(session, self.originals, gated)
        self.warm_ups = 0

    def sample(self) -> float:
        """Seconds a call. As on the board, the last results live until the next are made."""
        kernel, inputs = self.session.kernel, self.inputs

        def calls() -> None:
            # The board, too, frees the old results before its second event.
            self.outputs = [kernel(data) for data in inputs]

        return card.timed(calls) / len(inputs)

    def recheck(self) -> None:
        check_calls(self.session, self.originals, self.inputs, self.outputs, self.gated)


def check_benchmark(session: Session, spec: Spec, first_seed_offset: int) -> dict[str, Any]:
    """The check with which the board opens a timed case, and nothing more."""
    return Workload(session, spec, first_seed_offset).first_check


def measure(
    session: Session,
    spec: Spec,
    first_seed_offset: int,
    gated: bool,
    recheck: bool,
    repeats: int,
    limit: float,
) -> dict[str, Any]:
    """The ranked protocol. It stops at an error of 0.1%, or when the samples add up to `limit`."""
    workload = Workload(session, spec, first_seed_offset, gated)
    samples: list[float] = []
    start = time.monotonic()
    for _ in range(repeats):
        samples.append(workload.sample())
        if recheck:
            workload.recheck()
        elapsed = time.monotonic() - start
        if len(samples) >= 3 and elapsed > 0.1:
            stats = Stats.of(samples)
            if stats.err < 0.001 * stats.mean or stats.mean * stats.runs > limit or elapsed > 120:
                break
    return {**workload.first_check, "samples": samples}


def prepare(session: Session, spec: Spec, first_seed_offset: int, gated: bool) -> dict[str, Any]:
    """Open a case of the quick protocol, whose samples the parent asks for in turns."""
    session.workload = None
    session.workload = Workload(session, spec, first_seed_offset, gated)
    return dict(session.workload.first_check)


def take_samples(session: Session, seconds: float) -> list[float]:
    """At least one sample, and more for about `seconds`."""
    workload: Workload = session.workload
    samples: list[float] = []
    deadline = time.monotonic() + seconds
    while not samples or time.monotonic() < deadline:
        reserved = card.reserved_memory()
        sample = workload.sample()
        # The first repeats wait for the allocator. The ranked run warms up or averages that away.
        if card.reserved_memory() > reserved and workload.warm_ups < _MAX_WARM_UPS:
            workload.warm_ups += 1
            deadline = time.monotonic() + seconds
        else:
            samples.append(sample)
    return samples


def conclude(session: Session) -> None:
    """Check the last timed results."""
    workload, session.workload = session.workload, None
    workload.recheck()


def release(session: Session) -> None:
    """Give the card's memory back, for the other submissions of the run."""
    session.workload = None
    card.release_memory()
