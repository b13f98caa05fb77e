"""Batched one-sided Jacobi SVD of real and complex matrices, tall or wide."""

from typing import NamedTuple

import torch

from ..common.allocate import empty_matrices, empty_values
from ..common.loader import finish_builds
from ..common.solvers import (
    MAX_KERNEL_ORDER,
    REAL_DTYPES,
    Status,
    build_for_each_dtype,
    packed_matrices,
    solve_by_vendor,
    stopping_rule,
)
from ..common.source import cuda_source

__all__ = ["Status", "SvdResult", "custom_kernel", "svd"]

_UNITS = build_for_each_dtype(cuda_source(__file__, "svd.cu"))
# A computed cosine carries a rounding error of up to a few epsilon.
_LEAST_TOLERANCE = {dtype: 4 * torch.finfo(dtype).eps for dtype in _UNITS}
_MAX_SWEEPS = 100


class SvdResult(NamedTuple):
    u: torch.Tensor | None  # (..., m, k) with k = min(m, n), or (..., m, m) if full
    values: torch.Tensor  # (..., k), real, descending
    vh: torch.Tensor | None  # (..., k, n), or (..., n, n) if full
    status: torch.Tensor  # (...), int32: a Status
    iterations: torch.Tensor  # (...), int32: sweeps over all pairs of columns


def svd(
    a: torch.Tensor,
    *,
    full_matrices: bool = False,
    values_only: bool = False,
    tolerance: float | None = None,
    max_iterations: int = _MAX_SWEEPS,
) -> SvdResult:
    """Solve A = U diag(values) Vh for each matrix of `a` (..., m, n), in the precision of `a`.

    U and Vh are orthonormal whatever the rank. `tolerance` is the cosine allowed between two
    singular vectors: by default, and at least, four epsilon. A matrix with NaN or Inf gives NaN.
    """
    matrices = packed_matrices(a, square=False)
    rule = stopping_rule(tolerance, _LEAST_TOLERANCE[a.dtype], max_iterations)
    batch, m, n = matrices.shape
    if batch and m and n and max(m, n) > MAX_KERNEL_ORDER:
        (values, *factors), status = _solve_large(matrices, full_matrices, values_only)
        iterations = torch.zeros_like(status)
    else:
        k = min(m, n)
        values = matrices.new_empty(batch, k, dtype=REAL_DTYPES[a.dtype])
        shapes = [(m, m), (n, n)] if full_matrices else [(m, k), (k, n)]
        factors = [] if values_only else [matrices.new_empty(batch, *shape) for shape in shapes]
        allocate = matrices.new_empty if k else matrices.new_zeros
        status, iterations = allocate((2, batch), dtype=torch.int32)
        if batch and k:
            u, vh = factors or (None, None)
            _UNITS[a.dtype].svd_solve(
                matrices, u, values, vh, status, iterations, batch, m, n, full_matrices, *rule
            )
        else:
            for factor in factors:
                factor.zero_().diagonal(dim1=1, dim2=2).fill_(1)

    def unpacked(result: torch.Tensor) -> torch.Tensor:
        return result.view(a.shape[:-2] + result.shape[1:])

    u, vh = [unpacked(factor) for factor in factors] or (None, None)
    return SvdResult(u, unpacked(values), vh, unpacked(status), unpacked(iterations))


def _solve_large(
    a: torch.Tensor, full_matrices: bool, values_only: bool
) -> tuple[list[torch.Tensor], torch.Tensor]:
    def solve(scaled: torch.Tensor) -> list[torch.Tensor]:
        if values_only:
            return [torch.linalg.svdvals(scaled)]
        u, values, vh = torch.linalg.svd(scaled, full_matrices=full_matrices)
        return [values, u, vh]

    return solve_by_vendor(a, solve)


def custom_kernel(data: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The board's form: thin (U, S, Vh). Small batches are bound by this function's own time."""
    a = packed_matrices(data, square=False)
    batch, m, n = a.shape
    if not (batch and 0 < m <= MAX_KERNEL_ORDER and 0 < n <= MAX_KERNEL_ORDER and data.ndim == 3):
        u, values, vh, _, _ = svd(data)
        assert u is not None
        assert vh is not None
        return u, values, vh
    dtype, k = a.dtype, min(m, n)
    u, vh = empty_matrices(a, batch, m, k), empty_matrices(a, batch, k, n)
    values = empty_values(a, batch, k, REAL_DTYPES[dtype])
    _UNITS[dtype].svd_solve(
        a, u, values, vh, None, None, batch, m, n, False, _LEAST_TOLERANCE[dtype], _MAX_SWEEPS
    )
    return u, values, vh


finish_builds()
