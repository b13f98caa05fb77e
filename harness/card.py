"""Everything that the harness asks of the card. Runs in the child."""

import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch

from popkit.harness import emulator
from popkit.harness.results import Machine

T = TypeVar("T")

# Dense fp16 operations of one SM in one cycle, by compute capability.
_FLOPS_PER_CYCLE = {"7.5": 1024, "8.0": 2048, "8.6": 1024, "8.9": 1024, "9.0": 4096, "10.0": 8192}


def present() -> bool:
    return torch.cuda.is_available()


def describe() -> Machine:
    versions = platform.python_version(), str(torch.__version__)
    if not present():
        return Machine(*versions, memory=_host_memory())
    card = torch.cuda.get_device_properties(torch.cuda.current_device())
    capability = f"{card.major}.{card.minor}"
    per_cycle = _FLOPS_PER_CYCLE.get(capability)
    return Machine(
        *versions,
        memory=card.total_memory,
        gpu=card.name,
        cuda=torch.version.cuda,
        capability=capability,
        # Clocks are in kHz; memory moves data on both edges.
        bandwidth=2e3 * card.memory_clock_rate * card.memory_bus_width / 8,
        flops=per_cycle and 1e3 * card.clock_rate * card.multi_processor_count * per_cycle,
    )


def _host_memory() -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    container = Path("/sys/fs/cgroup/memory.max")
    limit = container.read_text().strip() if container.is_file() else ""
    return min(physical, int(limit)) if limit.isdigit() else physical


def wake() -> None:
    """Open the context and cuBLAS now, while the other processes of the run do the same."""
    if torch.cuda.is_available():
        ones = torch.ones(2, 8, 8, device="cuda")
        (ones @ ones).sum().item()


def synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    else:
        emulator.synchronize()


def healthy() -> bool:
    """False after a fault, which spoils the context for the rest of the process."""
    try:
        synchronize()
    except RuntimeError:
        return False
    return True


def flush_l2() -> None:
    torch.empty((32, 1024, 1024), dtype=torch.int64, device="cuda").fill_(42)


def timed(calls: Callable[[], object]) -> float:
    """One sample as the board takes it: sync, flush, then events around the calls."""
    torch.cuda.synchronize()
    flush_l2()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    calls()
    end.record()
    torch.cuda.synchronize()
    seconds: float = start.elapsed_time(end) * 1e-3
    return seconds


def with_peak_memory(calls: Callable[[], T]) -> tuple[T, int | None]:
    """Also returns the most memory that the calls held and gave back."""
    if not torch.cuda.is_initialized():
        return calls(), None
    torch.cuda.reset_peak_memory_stats()
    result = calls()
    return result, torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()


def reserved_memory() -> int:
    return torch.cuda.memory_reserved()


def release_memory() -> None:
    torch.cuda.empty_cache()
