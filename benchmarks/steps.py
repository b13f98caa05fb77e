"""The largest steps in time from one n to the next.

python benchmarks/steps.py BOARD FAMILY [LARGEST_N]
"""

import importlib
import sys
from collections.abc import Callable

import torch

import popkit
from popkit.harness import card

BATCHES = (1, 3, 16, 48, 64, 132, 200, 300, 400, 600, 1320, 8000, 50000)
MOST_ENTRIES = 2**27  # Of a batch of several.
_SHORT = 3e-4  # Seconds. Shorter calls are timed several at once, and several times.
_LONG = 0.5  # Beside this, the allocator's time in a first call is nothing.


def sizes(largest: float) -> list[int]:
    """Every small n, then those round each multiple at which a kernel or a tile count changes."""
    marks = [
        *range(80, 513, 16),
        *range(544, 1025, 32),
        *range(1280, 4097, 256),
        *range(5120, 11265, 1024),
    ]
    near_marks = (n + i for n in marks for i in (-1, 0, 1))
    return [n for n in (*range(1, 73), *near_marks, 16384, 16385, 32768, 32769) if n <= largest]


def seconds(kernel: Callable[[torch.Tensor], object], a: torch.Tensor) -> float:
    """As on the boards, each call of a sample has an input of its own, which is not in L2."""
    first = card.timed(lambda: kernel(a))
    if first > _SHORT:
        return first if first > _LONG else card.timed(lambda: kernel(a))
    inputs = [a.clone() for _ in range(8)]
    return min(card.timed(lambda: list(map(kernel, inputs))) for _ in range(3)) / len(inputs)


def main(board: str, family: str, largest: str = "inf") -> None:
    kernel = popkit.load(f"submissions/{board}.py")
    reference = importlib.import_module(f"popkit.reference.{board}")
    times: dict[tuple[int, int], float] = {}

    def measure(n: int, batches: list[int]) -> None:
        # A larger batch repeats these.
        a = reference.generate_input(64 if n <= 72 else 4 if n <= 1025 else 1, n, 2, n, family)
        for batch in batches:
            found = seconds(kernel, a.repeat(-(-batch // len(a)), 1, 1)[:batch])
            times[batch, n] = min(found, times.get((batch, n), found))

    def steps() -> list[tuple[float, int, int]]:
        pairs = [(batch, n) for batch, n in times if (batch, n + 1) in times]
        return sorted(((times[b, n + 1] / times[b, n], b, n) for b, n in pairs), reverse=True)

    for n in sizes(float(largest)):
        measure(n, [batch for batch in BATCHES if batch == 1 or batch * n * n <= MOST_ENTRIES])
    # The host stalls now and then, so both sides of the largest steps are timed again.
    for _ in range(3):
        for _, batch, n in (step for step in steps()[:40] if times[step[1:]] < _LONG):
            measure(n, [batch])
            measure(n + 1, [batch])
    print(f"{len(steps())} steps; the largest:")
    for ratio, batch, n in steps()[:12]:
        before, after = (1e6 * times[batch, size] for size in (n, n + 1))
        print(f"{ratio:.2f}  batch {batch}, n = {n} to {n + 1}: {before:.1f} to {after:.1f} µs")


if __name__ == "__main__":
    main(*sys.argv[1:])
