"""What the heev and svd entries share: scalar types, statuses, options and the vendor's route."""

import enum
import math
import operator
import warnings
from collections.abc import Callable, Sequence

import torch

from .checks import require_matrices
from .loader import Library

MAX_KERNEL_ORDER = 64

_CUDA_SCALARS = {
    torch.float32: "float",
    torch.float64: "double",
    torch.complex64: "Complex<float>",
    torch.complex128: "Complex<double>",
}
REAL_DTYPES = {dtype: dtype.to_real() for dtype in _CUDA_SCALARS}


class Status(enum.IntEnum):
    """What became of one matrix. The kernels' SolveStatus has the same numbers."""

    CONVERGED = 0
    NON_FINITE_INPUT = 1
    LIMIT_REACHED = 2


def build_for_each_dtype(source: str) -> dict[torch.dtype, Library]:
    """Build a unit once for each scalar type, which it knows as SCALAR."""
    return {
        dtype: Library(f"#define SCALAR {scalar}\n{source}")
        for dtype, scalar in _CUDA_SCALARS.items()
    }


def packed_matrices(a: torch.Tensor, square: bool) -> torch.Tensor:
    """Check `a`, and return it as one contiguous batch whose memory holds its values."""
    if not isinstance(a, torch.Tensor):
        raise TypeError(f"input must be a torch.Tensor, not {type(a).__name__}")
    if a.dtype not in REAL_DTYPES:
        raise TypeError(f"input must be float32, float64, complex64 or complex128, not {a.dtype}")
    if a.ndim != 3:
        if a.ndim < 2:
            raise ValueError(f"input must have shape (..., rows, columns), not {tuple(a.shape)}")
        a = a.reshape(math.prod(a.shape[:-2]), *a.shape[-2:])
    require_matrices(a, dtype=a.dtype, square=square)
    if a.is_conj() or a.is_neg():
        a = a.resolve_conj().resolve_neg()
    return a.contiguous()


def stopping_rule(tolerance: float | None, least: float, max_iterations: int) -> tuple[float, int]:
    """The tolerance, raised to the `least` that the precision can reach, and the limit."""
    if tolerance is not None and not 0 <= tolerance < 1:
        raise ValueError(f"tolerance must be at least 0 and below 1, not {tolerance}")
    if operator.index(max_iterations) < 1:
        raise ValueError(f"max_iterations must be 1 or more, not {max_iterations}")
    return max(tolerance or 0.0, least), min(max_iterations, 2**30)


def solve_by_vendor(
    a: torch.Tensor, solve: Callable[[torch.Tensor], Sequence[torch.Tensor]]
) -> tuple[list[torch.Tensor], torch.Tensor]:
    """Run `solve`, whose first result is the values, with the kernels' care for range and NaN.

    It runs in double precision, so that graded matrices in single keep their small values.
    Returns its results and the statuses.
    """
    warnings.warn(
        f"matrices larger than {MAX_KERNEL_ORDER}x{MAX_KERNEL_ORDER} go to torch.linalg, which has "
        "its own stopping rule and accuracy, and counts no iterations",
        stacklevel=4,
    )
    dtype = a.dtype
    a = a.detach().to(torch.promote_types(dtype, torch.float64))
    parts = torch.view_as_real(a) if a.is_complex() else a
    largest = parts.flatten(1).abs().amax(1)
    bad = ~largest.isfinite()
    scale = torch.exp2(largest.masked_fill(bad, 1).log2().floor().clamp(-1022, 1022))[:, None]
    values, *vectors = solve((a * (1 / scale)[:, None]).masked_fill_(bad[:, None, None], 0))
    results = [(values * scale).to(REAL_DTYPES[dtype])]
    results += [factor.resolve_conj().to(dtype) for factor in vectors]
    for result in results:
        (torch.view_as_real(result) if result.is_complex() else result)[bad] = math.nan
    return results, bad.int() * Status.NON_FINITE_INPUT
