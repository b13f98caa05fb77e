"""The board's timing protocol, and the quick form of it. Runs in the child."""

import time
from typing import Any

from popkit.harness import card
from popkit.harness.calls import (
    call_and_check,
    check_calls,
    clone,
    is_acceptable,
    judge,
    require_separate,
    tensors,
)
from popkit.harness.results import Stats
from popkit.harness.session import Session
from popkit.task.spec import Spec

# A sample covers as many inputs as fill this many bytes, up to the limit.
_TARGET_BYTES = 2**28
_MAX_INPUTS = 50
_SEED_STEP = 42
_MAX_WARM_UPS = 4
_TOO_LONG_TO_WARM = 1.0  # Seconds a call, beside which the allocator's time is nothing.
# The board checks the results between samples, and the host comes back from that late. The quick
# protocol does likewise for samples under _BRIEF seconds.
_BRIEF = 0.02
_WAKING = 2  # Brief samples that are slow after another process's turn.
# Slow checks leave a turn few samples. It goes on until their mean is steady, or there are enough.
_FEWEST, _ENOUGH, _STEADY = 3, 16, 0.005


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
        self.is_warm = False

    def sample(self) -> float:
        """Seconds a call. As on the board, the last results live until the next are made."""
        kernel, inputs = self.session.kernel, self.inputs

        def calls() -> None:
            # The board, too, frees the old results before its second event.
            self.outputs = [kernel(data) for data in inputs]

        return card.timed(calls) / len(inputs)

    def warm_sample(self) -> float:
        """The first repeats wait for the allocator. The ranked run averages that away."""
        if not self.is_warm:
            self.is_warm = True
            for _ in range(_MAX_WARM_UPS):
                reserved = card.reserved_memory()
                sample = self.sample()
                if card.reserved_memory() <= reserved or sample > _TOO_LONG_TO_WARM:
                    return sample
        return self.sample()

    def check_results(self) -> None:
        """The board's check alone, as any more work here would show in the next sample."""
        for original, output in zip(self.originals, self.outputs, strict=True):
            if not is_acceptable(judge(self.session, original, output), self.gated):
                self.recheck()

    def recheck(self) -> None:
        """Every check, in the order that names the cause of a failure."""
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
            workload.check_results()
        elapsed = time.monotonic() - start
        if len(samples) >= 3 and elapsed > 0.1:
            stats = Stats.of(samples)
            if stats.err < 0.001 * stats.mean or stats.mean * stats.runs > limit or elapsed > 120:
                break
    if recheck:
        require_separate(workload.originals, workload.inputs, workload.outputs)
    return {**workload.first_check, "samples": samples}


def prepare(session: Session, spec: Spec, first_seed_offset: int, gated: bool) -> dict[str, Any]:
    """Open a case of the quick protocol, whose samples the parent asks for in turns."""
    session.workload = None
    session.workload = Workload(session, spec, first_seed_offset, gated)
    return dict(session.workload.first_check)


def _is_unsteady(samples: list[float]) -> bool:
    if len(samples) < _FEWEST:
        return True
    stats = Stats.of(samples)
    return len(samples) < _ENOUGH and stats.err > _STEADY * stats.mean


def take_samples(session: Session, seconds: float) -> list[float]:
    """At least one sample, and more for about `seconds`."""
    workload: Workload = session.workload
    deadline = time.monotonic() + seconds
    samples = [workload.warm_sample()]
    brief = samples[0] * len(workload.inputs) < _BRIEF
    dropped = _WAKING if brief else 0
    while time.monotonic() < deadline or (brief and _is_unsteady(samples[dropped:])):
        if brief:
            workload.check_results()
        samples.append(workload.sample())
    return samples[dropped:]


def conclude(session: Session) -> None:
    """Check the last timed results."""
    workload, session.workload = session.workload, None
    workload.recheck()


def release(session: Session) -> None:
    """Give the card's memory back, for the other submissions of the run."""
    session.workload = None
    card.release_memory()
