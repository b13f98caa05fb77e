"""Householder reduction to tridiagonal form, with the matrix on chip."""

import torch

from ..common.allocate import empty_matrices, empty_vector
from ..common.loader import Library
from ..common.source import cuda_source

_WIDE = Library(cuda_source(__file__, "reduce_wide.cu"))
_CLUSTER = Library(cuda_source(__file__, "reduce_cluster.cu"))
_LONE = Library(cuda_source(__file__, "reduce_lone.cu"))
_UNBLOCKED = Library(cuda_source(__file__, "reduce_unblocked.cu"))


def tridiagonalize(
    a: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor, precise: bool
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Reduce scale * (A - shift I) = H T H^T from the lower triangle; give d, e and the reflectors.

    With m = n rounded up to a multiple of 32, d and e are (batch, m). Row j of the reflectors,
    (batch, m, m), holds v_j in columns j + 1 to n - 1, and H is the product over j < n - 1 of the
    reflections along them, where a zero vector reflects nothing. They are fp32 if `precise`, which
    takes no shift and n up to 224, else fp16. `scale` must bring every entry below 1; where it is
    zero, so are d and e, and the reflectors are not written.
    """
    batch, n, _ = a.shape
    m = -(-n // 32) * 32
    vectors = empty_matrices(a, 3, batch, m).zero_()
    if precise:
        reflectors = empty_matrices(a, batch, m, m)
        left_over = sum(left * left for left in (192, 128, 64) if left < n)
        scratch = empty_vector(a, batch * left_over, a.dtype)
        _UNBLOCKED.reduce_unblocked(a, scale, scratch, vectors, reflectors, batch, n, m)
    else:
        side = -(-n // 64) * 64
        reflectors = a.new_empty(batch, m, m, dtype=torch.float16)
        tiles, panels = reflectors.new_empty(batch, side, side), a.new_empty(batch, side, 16)
        _LONE.pack_tiles(a, scale, shift, tiles, batch, n)
        for stage in (
            _WIDE.reduce_in_wide_clusters,
            _CLUSTER.reduce_in_clusters,
            _LONE.reduce_in_lone_blocks,
        ):
            stage(scale, tiles, panels, vectors, reflectors, batch, n)
    d, e, _ = vectors.unbind()
    return d, e, reflectors
