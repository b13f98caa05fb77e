"""Householder reduction to tridiagonal form, with the matrix on chip as far as it fits."""

from typing import NamedTuple

import torch

from ..common.allocate import ask_size, empty_matrices, empty_vector
from ..common.loader import Library
from ..common.source import cuda_source

_LONE = Library(cuda_source(__file__, "reduce_lone.cu"))
_CLUSTER = Library(cuda_source(__file__, "reduce_cluster.cu"))
_SPREAD = Library(cuda_source(__file__, "reduce_spread.cu"))
_UNBLOCKED = Library(cuda_source(__file__, "reduce_unblocked.cu"))


class Stretches(NamedTuple):
    """Where the kernels that give a matrix the whole card hand it on, in tiles of 16 rows."""

    far_left: int
    spread_left: int
    scratch_bytes: int


def _plan_stretches(batch: int, n: int) -> Stretches:
    far_left = ask_size(_SPREAD.far_size_left, n)
    spread_left = ask_size(_SPREAD.spread_size_left, batch, far_left)
    return Stretches(far_left, spread_left, ask_size(_SPREAD.spread_scratch_bytes, batch, n))


def tridiagonalize(
    a: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor, precise: bool
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Reduce scale * (A - shift I) = H T H^T from the lower triangle; give d, e and the reflectors.

    With m = n rounded up to a multiple of 32, d and e are (batch, m). Row j of the reflectors,
    (batch, m, m), holds v_j in columns j + 1 to n - 1, and H is the product over j < n - 1 of the
    reflections along them, where a zero vector reflects nothing. They are fp32 if `precise`, which
    takes no shift and n up to 224, else fp16. `scale` must bring every entry below 1, and below
    16376 / n. Where it is zero, so are d and e, and the reflectors are not written.
    """
    batch, n, _ = a.shape
    m = -(-n // 32) * 32
    vectors = empty_matrices(a, 3, batch, m).zero_()
    if precise:
        reflectors = empty_matrices(a, batch, m, m)
        scratch = empty_vector(a, batch * ask_size(_UNBLOCKED.unblocked_scratch_floats, n), a.dtype)
        _UNBLOCKED.reduce_unblocked(a, scale, scratch, vectors, reflectors, batch, n, m)
    else:
        side = -(-n // 64) * 64
        reflectors = empty_matrices(a, batch, m, m, torch.float16)
        tiles = empty_matrices(reflectors, batch, side, side)
        _LONE.pack_tiles(a, scale, shift, tiles, batch, n)
        far_left, size, scratch_bytes = _plan_stretches(batch, n)
        is_spread = 16 * size < n
        # Clusters sum in fixed point, for which n would be too coarse a bound on a large matrix.
        norms = torch.linalg.vector_norm(tiles, dim=(1, 2), dtype=a.dtype) if is_spread else None
        panels = empty_matrices(a, batch, side, 16)
        work = scale, norms, tiles, panels, vectors, reflectors, batch, n
        if is_spread:
            scratch = empty_vector(a, scratch_bytes, torch.uint8)
            _SPREAD.reduce_spread(*work, far_left, size, scratch)
        _CLUSTER.reduce_in_clusters(*work, size)
        _LONE.reduce_in_lone_blocks(*work, size)
    d, e, _ = vectors.unbind()
    return d, e, reflectors
