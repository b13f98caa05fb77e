"""Builds multiply.cu on import, and calls it."""

import torch

from popkit.kernels.common.loader import Library, finish_builds
from popkit.kernels.common.source import cuda_source

_UNIT = Library(cuda_source(__file__, "multiply.cu"))
finish_builds()


def multiply(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """A B^T, for float32 A of shape (batch, m, k) and B of shape (batch, n, k)."""
    (batch, m, k), n = a.shape, b.shape[1]
    c = a.new_empty(batch, m, n)
    _UNIT.multiply(a.contiguous(), b.contiguous(), c, batch, m, n, k)
    return c
