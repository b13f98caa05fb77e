"""Batched symmetric tridiagonal eigensolver, by divide and conquer."""

import torch

from ..common.allocate import empty_matrices, empty_values, empty_vector
from ..common.loader import Library
from ..common.source import cuda_source

_DIVIDE = Library(cuda_source(__file__, "divide.cu"))

_NEAR_ROWS = 4096  # The largest merge whose lists fit in shared memory.


def solve_tridiagonal(
    d: torch.Tensor, e: torch.Tensor, n: int, precise: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the ascending eigenvalues (batch, n) and the eigenvectors as rows (batch, m, m).

    `d` and `e` are contiguous, finite float32 of shape (batch, m), where m is n rounded up to a
    multiple of 32 and 32 < m < 2**16. `e[i]` joins rows i and i + 1, and both are zero past the
    matrix, as the vectors will be. The vectors are float16, or float32 if `precise`.
    """
    batch, m = d.shape
    values = empty_values(d, batch, n, d.dtype)
    vectors = empty_matrices(d, batch, m, m, torch.float32 if precise else torch.float16)
    # Each row needs 61 bytes of lists, and room for its part of one half's vectors.
    size = batch * m * (64 + (m // 2 + 16) * vectors.element_size()) + 2048
    workspace = empty_vector(d, size, torch.uint8)
    _DIVIDE.divide_and_conquer(
        d, e, values, vectors, workspace, size, batch, n, int(precise), _NEAR_ROWS
    )
    return values, vectors
