"""Batched Cholesky factorisation: checks the input and picks the kernel for its size."""

import torch

from ..common.allocate import ask_size, empty_matrices, empty_vector
from ..common.checks import require_matrices
from ..common.loader import Library, finish_builds
from ..common.source import cuda_source
from .tiled import factor_tiled

_TINY = Library(cuda_source(__file__, "tiny.cu"))
_ONCHIP = Library(cuda_source(__file__, "onchip.cu"))
finish_builds()

# The largest n of each kernel that gives a matrix to a part of a warp or to a thread block.
TINY_LIMIT = 40
ONCHIP_LIMIT = 447


def _suits_lanes(batch: int, n: int) -> bool:
    """Above 32, a few lanes take long over a matrix, which only a large batch hides."""
    return n <= (TINY_LIMIT if batch >= 1024 else 32)


def _far_bytes(n: int) -> int:
    """How much of a factor does not fit in a block's shared memory."""
    return ask_size(_ONCHIP.onchip_far_bytes, n)


def _suits_tiles(batch: int, n: int) -> bool:
    """Tiles spread a matrix over many SMs, which pays for ever larger batches as n grows."""
    return n > ONCHIP_LIMIT or (3 * batch < n - 176 and _far_bytes(n) > 0)


def custom_kernel(data: torch.Tensor) -> torch.Tensor:
    """Return lower triangular L with L Lᵀ = A, for float32 A of shape (batch, n, n).

    Only the lower triangle of A is used. A matrix that is not positive definite gets NaN in its
    own factor, always including the last diagonal entry.
    """
    require_matrices(data)
    a = data.contiguous()
    batch, n, _ = a.shape
    if not (batch and n):
        return torch.empty_like(a)
    if _suits_tiles(batch, n):
        return factor_tiled(a)
    factor = empty_matrices(a, batch, n, n)
    if _suits_lanes(batch, n):
        _TINY.factor_tiny(a, factor, batch, n)
    else:
        far_bytes = batch * _far_bytes(n)
        far = empty_vector(a, far_bytes, torch.uint8) if far_bytes else None
        _ONCHIP.factor_onchip(a, factor, far, batch, n)
    return factor
