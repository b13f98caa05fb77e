"""Batched symmetric eigendecomposition.

Small matrices are solved in one launch. Larger ones are scaled, reduced to tridiagonal form by
Householder reflectors, solved by divide and conquer, and transformed back. Beyond
PRECISE_MAX_ORDER the stages hold matrices in fp16, and a last step restores orthogonality and,
for the matrices that need it, refines the result.
"""

import torch

from ..common.checks import require_matrices
from ..common.loader import finish_builds

# Units start to build as they are imported, so the longest come first.
# isort: off
from .small import is_small, solve_small
from .reduce import tridiagonalize
from .back import back_transform
from .divide import solve_tridiagonal
from .refine import refine
from .orthonormalize import orthonormalize
from .survey import settle, survey
# isort: on

# The gates grow with n faster than rounding errors do. Below this, even dense matrices would need
# refining after fp16, and fp32 is hardly slower.
PRECISE_MAX_ORDER = 224
MAX_ORDER = 2**16 - 32  # Rows, with their padding, are numbered in 16 bits.

finish_builds()


def solve_large(a: torch.Tensor, precise: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """The pipeline for a contiguous, non-empty batch."""
    n = a.shape[1]
    frame = survey(a, in_fp16=not precise)
    d, e, reflectors = tridiagonalize(a, frame.scale, frame.shift, precise)
    values, rows = solve_tridiagonal(d, e, n, precise)
    back_transform(rows, reflectors, n)
    if not precise:
        rounded, rows = rows, orthonormalize(rows, reflectors)
        refine(a, frame, values, rounded, rows, reflectors)
    settle(a, frame, values, rows)
    # The transpose of the leading n x n, in one step: at small n the host's time decides.
    m = rows.shape[1]
    return rows.as_strided(a.shape, (m * m, 1, m)), values


def custom_kernel(data: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return (Q, L): eigenvectors in the columns of Q, and eigenvalues ascending in L.

    Only the lower triangle of each matrix is read. NaN or Inf there gives NaN for that matrix.
    """
    require_matrices(data)
    batch, n, _ = data.shape
    if not (batch and n):
        return data.new_empty(batch, n, n), data.new_empty(batch, n)
    if is_small(batch, n):
        return solve_small(data.contiguous())
    if n > MAX_ORDER:
        raise ValueError(f"n must be at most {MAX_ORDER}, not {n}")
    return solve_large(data.contiguous(), n <= PRECISE_MAX_ORDER)
