"""The whole eigendecomposition of small matrices, in one launch."""

import torch

from ..common.allocate import ask_size, empty_matrices, empty_values
from ..common.loader import Library
from ..common.source import cuda_source

SMALL_MAX_ORDER = 64

# Three units, so that they build side by side.
_UP_TO_32 = Library(cuda_source(__file__, "small.cu"))
_UP_TO_48 = Library(cuda_source(__file__, "small_medium.cu"))
_FROM_49 = Library(cuda_source(__file__, "small_wide.cu"))


def is_small(batch: int, n: int) -> bool:
    """Whether solve_small should take this shape."""
    return n <= SMALL_MAX_ORDER or batch <= ask_size(_FROM_49.small_eigh_largest_batch, n)


def solve_small(a: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the eigenvectors, in columns, and the ascending eigenvalues of each matrix.

    `a` is contiguous float32 (batch, n, n), not empty, with n up to 68. Only its lower triangle is
    read. A matrix with NaN or Inf there gives NaN throughout, for itself alone.
    """
    batch, n, _ = a.shape
    q, values = empty_matrices(a, batch, n, n), empty_values(a, batch, n, torch.float32)
    unit = _UP_TO_32 if n <= 32 else _UP_TO_48 if n <= 48 else _FROM_49
    unit.small_eigh_solve(a, q, values, batch, n)
    return q, values
