"""Batched Cholesky factorisation: checks the input and picks the kernel for its size."""

import torch

from ..common.checks import require_matrices
from ..common.loader import Library, finish_builds
from ..common.source import cuda_source
from .tiled import factor_tiled

_TINY = Library(cuda_source(__file__, "tiny.cu"))
_ONCHIP = Library(cuda_source(__file__, "onchip.cu"))
finish_builds()

# The largest n of each kernel that gives a matrix to a part of a warp or to a thread block.
TINY_LIMIT = 40
ONCHIP_LIMIT = 288
SPILLED_LIMIT = 447
# Smaller batches are faster in tiles, which spread a matrix over several SMs.
_SPILLED_BATCH = 48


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
    if n > (SPILLED_LIMIT if batch >= _SPILLED_BATCH else ONCHIP_LIMIT):
        return factor_tiled(a)
    factor = torch.empty_like(a)
    if n <= TINY_LIMIT:
        _TINY.factor_tiny(a, factor, batch, n)
    elif n <= ONCHIP_LIMIT:
        _ONCHIP.factor_onchip(a, factor, batch, n)
    else:
        rows = -(-n // 16)
        spilled = a.new_empty((batch, rows * (rows + 1) // 2, 16, 16))
        _ONCHIP.factor_spilled(a, factor, spilled, batch, n)
    return factor
