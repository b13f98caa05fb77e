"""Batched eigendecomposition of complex Hermitian and real symmetric matrices."""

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

__all__ = ["HeevResult", "Status", "custom_kernel", "heev"]

_UNITS = build_for_each_dtype(cuda_source(__file__, "heev.cu"))
_EPSILON = {dtype: torch.finfo(dtype).eps for dtype in _UNITS}
_MAX_ITERATIONS = 64


class HeevResult(NamedTuple):
    values: torch.Tensor  # (..., n), real, ascending
    vectors: torch.Tensor | None  # (..., n, n), in columns
    status: torch.Tensor  # (...), int32: a Status
    iterations: torch.Tensor  # (...), int32: the most that one eigenvalue took


def heev(
    a: torch.Tensor,
    *,
    upper: bool = False,
    values_only: bool = False,
    tolerance: float | None = None,
    max_iterations: int = _MAX_ITERATIONS,
) -> HeevResult:
    """Solve A = Q diag(values) Q^H for each matrix of `a` (..., n, n), in the precision of `a`.

    Only the lower triangle is read, or the upper one if `upper`, and of the diagonal only the real
    part. `tolerance` is the error allowed in an eigenvalue, relative to the matrix's norm: by
    default, and at least, the precision's epsilon. A matrix with NaN or Inf gives NaN.
    """
    matrices = packed_matrices(a, square=True)
    rule = stopping_rule(tolerance, _EPSILON[a.dtype], max_iterations)
    batch, n, _ = matrices.shape
    if batch and n > MAX_KERNEL_ORDER:
        (values, *found), status = _solve_large(matrices, upper, values_only)
        vectors, iterations = found[0] if found else None, torch.zeros_like(status)
    else:
        values = matrices.new_empty(batch, n, dtype=REAL_DTYPES[a.dtype])
        vectors = None if values_only else torch.empty_like(matrices)
        allocate = matrices.new_empty if n else matrices.new_zeros
        status, iterations = allocate((2, batch), dtype=torch.int32)
        if batch and n:
            _UNITS[a.dtype].heev_solve(
                matrices, vectors, values, status, iterations, batch, n, upper, *rule
            )
    return HeevResult(
        values.view(a.shape[:-1]),
        None if vectors is None else vectors.view(a.shape),
        status.view(a.shape[:-2]),
        iterations.view(a.shape[:-2]),
    )


def _solve_large(
    a: torch.Tensor, upper: bool, values_only: bool
) -> tuple[list[torch.Tensor], torch.Tensor]:
    lower = (a.detach().mH if upper else a.detach()).tril().resolve_conj()
    if lower.is_complex():
        lower.diagonal(dim1=1, dim2=2).imag.zero_()
    if values_only:
        return solve_by_vendor(lower, lambda x: [torch.linalg.eigvalsh(x)])
    return solve_by_vendor(lower, torch.linalg.eigh)


def custom_kernel(data: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The board's form: (Q, L). Small batches are bound by this function's own time."""
    a = packed_matrices(data, square=True)
    batch, n, _ = a.shape
    if not (batch and 0 < n <= MAX_KERNEL_ORDER and data.ndim == 3):
        values, vectors, _, _ = heev(data)
        assert vectors is not None
        return vectors, values
    dtype = a.dtype
    vectors, values = empty_matrices(a, batch, n, n), empty_values(a, batch, n, REAL_DTYPES[dtype])
    _UNITS[dtype].heev_solve(
        a, vectors, values, None, None, batch, n, False, _EPSILON[dtype], _MAX_ITERATIONS
    )
    return vectors, values


finish_builds()
