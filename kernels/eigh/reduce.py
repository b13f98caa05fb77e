"""Householder reduction to tridiagonal form, as a series of launches on a shrinking matrix."""

from functools import cache
from typing import NamedTuple

import torch

from ..common.loader import Library
from ..common.source import cuda_source

_BLOCKED = Library(cuda_source(__file__, "reduce_blocked.cu"))
_UNBLOCKED = Library(cuda_source(__file__, "reduce_unblocked.cu"))

_TILE = 16


class Stretch(NamedTuple):
    """One launch of the blocked kernel, which takes the matrix down to `tiles_left`."""

    tiles_left: int
    cluster: int
    shared_sm: bool = False


@cache
def plan_blocked(batch: int, tiles: int) -> tuple[Stretch, ...]:
    """Choose the launches that take a matrix of `tiles` tiles to the unblocked kernel's size."""
    plan = []
    for above, cluster in ((128, 16), (64, 8), (32, 4), (24, 2), (8, 1)):
        if tiles > above:
            plan.append(Stretch(above, cluster))
    return tuple(plan) or (Stretch(tiles - 1, 1),)


@cache
def plan_unblocked(batch: int, size: int) -> tuple[int, ...]:
    """The sizes at which the unblocked kernel hands over to a smaller group of threads."""
    stops = (192, 128, 64, 0) if batch > 264 else (192, 0)
    return tuple(stop for stop in stops if stop < size)


def tridiagonalize(
    a: torch.Tensor, scale: torch.Tensor, precise: bool
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    """Reduce scale * A = H T H^T from the lower triangle; return d, e, tau and the reflectors.

    With m = n rounded up to a multiple of 32, the first three are (batch, m). Row j of the
    reflectors, (batch, m, m), is v_j, and H is the product of I - tau_j v_j v_j^T over j. They are
    fp32 if `precise`, else fp16. `scale` must bring every entry below 1; where it is zero, so is
    the result.
    """
    batch, n, _ = a.shape
    m = -(-n // 32) * 32
    vectors = a.new_zeros((4, batch, m))
    reflectors = a.new_zeros((batch, m, m), dtype=torch.float32 if precise else torch.float16)
    source, size, step = a, n, 0

    if not precise:
        all_tiles = tiles = -(-n // _TILE)
        plan = plan_blocked(batch, tiles)
        size = plan[-1].tiles_left * _TILE
        step = all_tiles * _TILE - size
        packed = reflectors.new_empty((batch, tiles, tiles, _TILE, _TILE))
        source = a.new_empty((batch, size, size))
        for stretch in plan:
            first, last = tiles == all_tiles, stretch is plan[-1]
            _BLOCKED.reduce_blocked(
                a if first else None, scale, packed, source if last else None,
                vectors, reflectors, batch, n, m, tiles, *stretch,
            )  # fmt: skip
            tiles = stretch.tiles_left

    for left in plan_unblocked(batch, size):
        rest = a.new_empty((batch, left, left)) if left else a
        _UNBLOCKED.reduce_unblocked(
            source, scale, rest, vectors, reflectors, precise, batch, m, step, size, left
        )
        source, size, step = rest, left, step + size - left

    d, e, tau, _ = vectors.unbind()
    return d, e, tau, reflectors
