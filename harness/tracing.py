"""Profiles of `custom_kernel` alone, without the generator or the flush. Runs in the child."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch
from torch.autograd.profiler import profile

from popkit.harness import card
from popkit.harness.calls import clone
from popkit.harness.results import Launch
from popkit.harness.session import Session
from popkit.task.spec import Spec

# The kernel behind torch.cuda._sleep. It marks the start of the call, and lets the host run ahead
# of the card as it does between the calls of a timed sample.
_MARKER = "spin_kernel"
_MARKER_CYCLES = 2_000_000


def _warm_up(kernel: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    kernel(*clone(arguments))
    card.synchronize()


def _marked_call(kernel: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    card.flush_l2()
    torch.cuda._sleep(_MARKER_CYCLES)
    result = kernel(*arguments)
    card.synchronize()
    return result


def timeline(spans: list[tuple[str, float, float]]) -> list[Launch]:
    """The launches after the last marker, from (name, start, end) in microseconds."""
    spans = sorted(spans, key=lambda span: span[1])
    first = 1 + max(i for i, (name, _, _) in enumerate(spans) if _MARKER in name)
    launches: list[Launch] = []
    origin = busy_until = spans[first][1] if spans[first:] else 0.0
    for name, start, end in spans[first:]:
        gap = max(0.0, start - busy_until)
        launches.append(Launch(name, (start - origin) * 1e-6, (end - start) * 1e-6, gap * 1e-6))
        busy_until = max(busy_until, end)
    return launches


def traced_call(kernel: Callable[..., Any], *arguments: Any) -> tuple[Any, list[dict[str, Any]]]:
    """The result of a warm call, and its launches."""
    _warm_up(kernel, arguments)
    # torch.profiler is a layer over this, and takes seconds to import torch's compiler.
    with profile(use_device="cuda", use_cpu=False, use_kineto=True) as profiler:
        _marked_call(kernel, clone(arguments))  # pays for the profiler's own start
        result = _marked_call(kernel, arguments)
    spans = [
        (event.name, event.time_range.start, event.time_range.end)
        for event in profiler.function_events
        if event.device_type.name == "CUDA"
    ]
    if not any(_MARKER in name for name, _, _ in spans):
        raise RuntimeError("the profiler recorded nothing on the card; is CUPTI available?")
    return result, [asdict(launch) for launch in timeline(spans)]


def ncu_call(kernel: Callable[..., Any], *arguments: Any) -> Any:
    """A warm call, between the marks at which Nsight Compute starts and stops."""
    _warm_up(kernel, arguments)
    with torch.cuda.profiler.profile():
        result = kernel(*arguments)
        card.synchronize()
    return result


def trace(session: Session, spec: Spec) -> list[dict[str, Any]]:
    return traced_call(session.kernel, session.generate(spec))[1]


def call_in_range(session: Session, spec: Spec) -> None:
    ncu_call(session.kernel, session.generate(spec))
