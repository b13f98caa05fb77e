"""The svd baseline: cuSOLVER's batched Jacobi to 32x32, and above that its only other batched SVD.

That one, `gesvdaStridedBatched`, works through A^H A, so it loses small singular values.
"""

import ctypes
from typing import Any

import torch

from .cusolver import call_solver, require_solved, solver_object

_PREFIXES = {torch.float32: "S", torch.float64: "D", torch.complex64: "C", torch.complex128: "Z"}
_JACOBI_MAX_ORDER = 32
_VECTORS = 1


def _run(
    name: str, a: torch.Tensor, problem: list[Any], extra: list[Any], query: list[Any]
) -> None:
    """Ask for the routine's workspace, call it, and check each matrix's status."""
    routine, length = f"cusolverDn{_PREFIXES[a.dtype]}{name}", ctypes.c_int()
    problem = [solver_object("cusolverDnCreate", a.device), _VECTORS, *problem]
    info = a.new_empty(len(a), dtype=torch.int32)
    with torch.cuda.device(a.device):
        call_solver(f"{routine}_bufferSize", *problem, ctypes.byref(length), *query, len(a))
        call_solver(routine, *problem, a.new_empty(length.value), length, info, *extra, len(a))
    require_solved(routine, info)


def custom_kernel(data: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    if not data.is_cuda:
        raise RuntimeError("cuSOLVER needs a GPU")
    batch, m, n = data.shape
    if m > n:
        u, values, vh = custom_kernel(data.mT)
        return vh.mT, values, u.mT
    # Read by columns, the copy is the tall transpose, whose two factors are ours exchanged.
    a = data.clone(memory_format=torch.contiguous_format)
    values, uh = a.new_empty(batch, m, dtype=a.dtype.to_real()), a.new_empty(batch, m, m)
    if n <= _JACOBI_MAX_ORDER:
        vh, options = (
            a.new_empty(batch, n, n),
            solver_object("cusolverDnCreateGesvdjInfo", a.device),
        )
        _run("gesvdjBatched", a, [n, m, a, n, values, vh, n, uh, m], [options], [options])
        return uh.mH, values, vh[:, :m]
    vh, size, square = torch.empty_like(a), ctypes.c_int64(m * n), ctypes.c_int64(m * m)
    problem = [m, n, m, a, n, size, values, ctypes.c_int64(m), vh, n, size, uh, m, square]
    _run("gesvdaStridedBatched", a, problem, [None], [])
    return uh.mH, values, vh
