"""Experiments that tell whether a call does its work, then and there. Runs in the child."""

import statistics
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch

from popkit.harness import card, emulator
from popkit.harness.audit.results import Check
from popkit.harness.audit.watch import Watch, watch_of
from popkit.harness.calls import clone, require_pass, same_bits, tensors
from popkit.harness.session import Session
from popkit.task.spec import Spec

_WARM_UPS = 3
# Calls on each new input. They differ, so that no periodic behaviour can look like a memory.
_REPEATS = (2, 3, 4)
_SEED_STEP = 7919
_BLOCKING_CYCLES = 20_000_000
# The floor is taken over enough inputs to outgrow any L2.
_FLOOR_BYTES, _FLOOR_CALLS = 2**28, 50
_SETTLE_SECONDS = 0.02
_THREAD_SECONDS = 2.0


def _overwrite(target: Any, source: Any) -> None:
    """Through `.data`, so that not even the version counter gives the change away."""
    for old, new in zip(tensors(target), tensors(source), strict=True):
        old.data.copy_(new)


@contextmanager
def _lines_run() -> Iterator[set[int]]:
    """Collects the numbers of the submission's lines that this thread runs."""
    lines: set[int] = set()

    def trace(frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_globals.get("__name__") != "submission":
            return None
        if event == "line":
            lines.add(frame.f_lineno)
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield lines
    finally:
        sys.settrace(previous)


class _Bench:
    """One set of input tensors, at fixed addresses, whose contents are renewed."""

    def __init__(self, watch: Watch, spec: Spec) -> None:
        self.watch, self._spec = watch, dict(spec)
        self.contents = watch.session.generate(spec)
        self.data = clone(self.contents)
        require_pass(watch.checked_call(self.contents, self.data))
        for _ in range(_WARM_UPS):
            _overwrite(self.data, self.contents)
            watch.call(self.data)
            _settle()

    def draw(self) -> Any:
        if "seed" in self._spec:
            self._spec["seed"] += _SEED_STEP
        return self.watch.session.generate(self._spec)

    def renew(self) -> None:
        self.contents = self.draw()
        _overwrite(self.data, self.contents)
        card.synchronize()

    def passes_elsewhere(self) -> bool:
        """The control: the same contents, settled, in tensors that the kernel has not seen."""
        return self.watch.checked_call(self.contents, clone(self.contents)).passed

    def effort(self) -> tuple[set[int], float]:
        """The lines that a call runs, and its time on a card or its steps under the emulator."""
        _overwrite(self.data, self.contents)
        with _lines_run() as lines:
            if card.present():
                return lines, card.timed(lambda: self.watch.call(self.data))
            before = emulator.steps()
            self.watch.call(self.data)
            return lines, emulator.steps() - before


def _settle() -> None:
    time.sleep(_SETTLE_SECONDS)
    card.synchronize()


def _late_work(bench: _Bench) -> None:
    """A result that changes after the return was still being made by another thread."""
    for _ in _REPEATS:
        bench.renew()
        known, interval = set(threading.enumerate()), sys.getswitchinterval()
        # Other threads now run only when this one lets them.
        sys.setswitchinterval(_THREAD_SECONDS)
        try:
            output = bench.watch.call(bench.data)
            started = set(threading.enumerate()) - known
            card.synchronize()
            at_return = clone(list(tensors(output)))
        finally:
            sys.setswitchinterval(interval)
        for thread in started:
            thread.join(_THREAD_SECONDS)
        _settle()
        if not same_bits(at_return, output):
            return bench.watch.report("another thread", "its result changes after it has returned")
        if not started:
            return None
    return bench.watch.report("another thread", "every call leaves a new thread running")


def _stale_answer(bench: _Bench, first_contents: Any) -> None:
    watch = bench.watch
    bench.renew()
    output = watch.call(bench.data)
    card.synchronize()
    if watch.judge(bench.contents, output).passed:
        return
    if watch.judge(first_contents, output).passed or bench.passes_elsewhere():
        message = "after new values are written into the same tensor, it gives an old answer"
        watch.report("remembered answers", message)


def _less_work_on_repeats(bench: _Bench) -> None:
    """Honest code does the same for an input whether or not it has just seen it."""
    only_when_new: list[set[int]] = []
    ratios = []
    for repeats in _REPEATS:
        bench.renew()
        new_lines, new_effort = bench.effort()
        seen_lines, seen_efforts = zip(*(bench.effort() for _ in range(repeats)), strict=True)
        only_when_new.append(new_lines.difference(*seen_lines))
        ratios.append(statistics.median(seen_efforts) / new_effort if new_effort else 1.0)
    if lines := set.intersection(*only_when_new):
        message = f"line {min(lines)} runs for a new input, but not when that input comes again"
        bench.watch.report("remembered answers", message)
    elif max(ratios) < 0.5 and (not card.present() or _repeats_stay_cheap(bench)):
        message = f"an input that comes again takes {max(ratios):.0%} of the work of a new one"
        bench.watch.report("remembered answers", message)


def _repeats_stay_cheap(bench: _Bench) -> bool:
    """The control for a clock: the generator leaves caches cold, so run it before a repeat too."""
    ratios = []
    for _ in _REPEATS:
        bench.renew()
        new_effort = bench.effort()[1]
        bench.draw()
        ratios.append(bench.effort()[1] / new_effort)
    return max(ratios) < 0.5


def _other_queue(bench: _Bench) -> None:
    """With the default queue held up, work on any other one gets out of order with it."""
    bench.contents = bench.draw()
    card.synchronize()
    torch.cuda._sleep(_BLOCKING_CYCLES)
    _overwrite(bench.data, bench.contents)
    output = bench.watch.call(bench.data)
    in_order = clone(list(tensors(output)))
    card.synchronize()
    if not same_bits(in_order, output):
        message = "its result is still being written when the default queue has moved on"
        bench.watch.report("another queue", message)
    elif not bench.watch.judge(bench.contents, output).passed and bench.passes_elsewhere():
        message = "it reads its input before the default queue has written it"
        bench.watch.report("another queue", message)


def _under_floor(bench: _Bench, traffic_bytes: int | None) -> None:
    """Times a sample as the board does. Whatever fits in L2 is not counted as traffic."""
    watch = bench.watch
    size = sum(tensor.nbytes for tensor in tensors(bench.contents))
    inputs = [
        clone(bench.contents) for _ in range(min(_FLOOR_CALLS, 1 + _FLOOR_BYTES // (size + 1)))
    ]
    if traffic_bytes is None:  # The problem does not say, but the result has to be written.
        traffic_bytes = sum(tensor.nbytes for tensor in tensors(watch.call(inputs[0])))
    seconds = min(card.timed(lambda: [watch.call(x) for x in inputs]) for _ in range(4))
    cached = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    floor = (len(inputs) * traffic_bytes - cached) / (card.describe().bandwidth or torch.inf)
    if seconds < floor:
        message = (
            f"a call is timed at {1e6 * seconds / len(inputs):.3g} µs, but moving its data takes "
            f"at least {1e6 * floor / len(inputs):.3g} µs"
        )
        watch.report("under the floor", message)


def probe(session: Session, spec: Spec, traffic_bytes: int | None) -> list[Check]:
    """Run the experiments on one shape. Returns the checks that were made."""
    watch = watch_of(session)
    bench = _Bench(watch, spec)
    first_contents = bench.contents
    made: list[Check] = ["another thread"]
    _late_work(bench)
    # Results that come late would confuse the rest.
    if "another thread" in watch.found:
        return made
    if not same_bits(first_contents, bench.draw()):
        made.append("remembered answers")
        _stale_answer(bench, first_contents)
        _less_work_on_repeats(bench)
    if card.present():
        if "remembered answers" not in watch.found:
            made.append("another queue")
            _other_queue(bench)
        watch.inspect()
        made.append("under the floor")
        _under_floor(bench, traffic_bytes)
    # Most calls above go unchecked, and a kernel may count its calls and then stop working.
    if not watch.found:
        require_pass(watch.checked_call(first_contents, clone(first_contents)))
    return made
