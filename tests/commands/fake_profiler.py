"""For a toy evaluator: a profiler that records the calls of `launch`, and ncu's marks as a log."""

import os
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from fake_card import log

from popkit.harness import card, tracing

events = []


def launch(name):
    """A kernel of 3 µs, 2 µs after the last."""
    log(name)
    times = SimpleNamespace(start=5 * len(events), end=5 * len(events) + 3)
    device = SimpleNamespace(name="CUDA")
    events.append(SimpleNamespace(name=name, time_range=times, device_type=device))


def profile(**options):
    assert not torch.autograd._profiler_enabled(), "a second profiler"
    return nullcontext(SimpleNamespace(function_events=events))


@contextmanager
def nvtx_range(name):
    log(f"push {name}, POPCORN_NCU={os.environ['POPCORN_NCU']}")
    yield
    log("pop")


tracing.profile = profile
card.flush_l2 = lambda: launch("flush")
torch.cuda._sleep = lambda cycles: launch("spin_kernel")
torch.cuda.profiler.start = lambda: log("start")
torch.cuda.profiler.stop = lambda: log("stop")
torch.cuda.nvtx.range = nvtx_range
