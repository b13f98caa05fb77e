"""Batched Cholesky factorisation: checks the input and picks the kernel for its size."""

import torch

from ..common.checks import require_matrices
from ..common.loader import Library, finish_builds
from ..common.source import cuda_source
from .tiled import factor_tiled

_TINY = Library(cuda_source(__file__, "tiny.cu"))
_ONCHIP = Library(cuda_source(__file__, "onchip.cu"))
finish_builds()

# The largest n of each one-launch kernel.
TINY_LIMIT = 32
ONCHIP_LIMIT = 256


def custom_kernel(data: torch.Tensor) -> torch.Tensor:
    """Return lower triangular L with L Lᵀ = A, for float32 A of shape (batch, n, n).

    Only the lower triangle of A is used. A matrix that is not positive definite gets NaN in its
    own factor, always including the last diagonal entry.
    """
    require_matrices(data)
    a = data.contiguous()
    batch, n, _ = a.shape
    if batch and n > ONCHIP_LIMIT:
        return factor_tiled(a)
    factor = torch.empty_like(a)
    if batch and n:
        launch = _TINY.factor_tiny if n <= TINY_LIMIT else _ONCHIP.factor_onchip
        launch(a, factor, batch, n)
    return factor
