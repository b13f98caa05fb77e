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


@cache
def plan_blocked(batch: int, tiles: int) -> tuple[Stretch, ...]:
    """Choose the launches that take a matrix of `tiles` tiles down to none."""
    plan = []
    for above, cluster in ((128, 16), (64, 8), (32, 4), (0, 1)):
        if tiles > above:
            plan.append(Stretch(above, cluster))
    return tuple(plan)


@cache
def plan_unblocked(batch: int, size: int) -> tuple[int, ...]:
    """The sizes at which the unblocked kernel hands over to a smaller group of threads."""
    stops = (192, 128, 64, 0) if batch > 264 else (192, 0)
    return tuple(stop for stop in stops if stop < size)


def _reduce_unblocked(
    a: torch.Tensor, scale: torch.Tensor, vectors: torch.Tensor, reflectors: torch.Tensor
) -> None:
    batch, n, _ = a.shape
    for left in plan_unblocked(batch, n):
        size, m = a.shape[1], vectors.shape[2]
        rest = a.new_empty((batch, left, left)) if left else a
        _UNBLOCKED.reduce_unblocked(
            a, scale, rest, vectors, reflectors, batch, m, n - size, size, left
        )
        a = rest


def _reduce_blocked(
    a: torch.Tensor,
    scale: torch.Tensor,
    shift: torch.Tensor,
    vectors: torch.Tensor,
    reflectors: torch.Tensor,
) -> None:
    batch, n, _ = a.shape
    m, tiles, side = vectors.shape[2], -(-n // _TILE), -(-n // 64) * 64
    packed = reflectors.new_empty((batch, side, side))
    panels = a.new_empty((batch, side, _TILE))
    plan = plan_blocked(batch, tiles)
    _BLOCKED.pack_tiles(a, scale, shift, packed, batch, n, plan[0].cluster)
    for stretch in plan:
        _BLOCKED.reduce_blocked(
            scale, packed, panels, vectors, reflectors, batch, n, m, tiles, *stretch
        )
        tiles = stretch.tiles_left


def tridiagonalize(
    a: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor, precise: bool
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Reduce scale * (A - shift I) = H T H^T from the lower triangle; give d, e and the reflectors.

    With m = n rounded up to a multiple of 32, d and e are (batch, m). Row j of the reflectors,
    (batch, m, m), holds v_j in columns j + 1 to n - 1, and H is the product over j < n - 1 of the
    reflections along them, where a zero vector reflects nothing. They are fp32 if `precise`, which
    takes no shift, else fp16. `scale` must bring every entry below 1; where it is zero, so are d
    and e, and the reflectors are not written.
    """
    batch, n, _ = a.shape
    m = -(-n // 32) * 32
    vectors = a.new_zeros((3, batch, m))
    reflectors = a.new_empty((batch, m, m), dtype=torch.float32 if precise else torch.float16)
    if precise:
        _reduce_unblocked(a, scale, vectors, reflectors)
    else:
        _reduce_blocked(a, scale, shift, vectors, reflectors)
    d, e, _ = vectors.unbind()
    return d, e, reflectors
