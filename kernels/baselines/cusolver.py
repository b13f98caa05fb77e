"""cuSOLVER's dense routines through ctypes, from the copy of the library that torch loads."""

import ctypes
import functools
from typing import Any

import torch

_SOLVER_DATA_TYPES = {torch.float32: 0, torch.float64: 1, torch.complex64: 4, torch.complex128: 5}
_WITH_VECTORS, _LOWER = 1, 0

# (device, dtype, batch, n) -> the device's and the host's workspace
_workspaces: dict[tuple[Any, ...], tuple[torch.Tensor, torch.Tensor]] = {}


@functools.cache
def _solver_library() -> ctypes.CDLL:
    torch.linalg.cholesky_ex(torch.ones(1, 1, device="cuda"))  # torch loads it on first use
    cuda_major = int(str(torch.version.cuda).split(".")[0])
    return ctypes.CDLL(f"libcusolver.so.{cuda_major - 1}")


def call_solver(name: str, *arguments: Any) -> None:
    """Call a routine and check its status. A tensor passes its address, and an int is a C int."""
    values = (ctypes.c_void_p(x.data_ptr()) if torch.is_tensor(x) else x for x in arguments)
    if status := _solver_library()[name](*values):
        raise RuntimeError(f"{name} failed with cuSOLVER status {status}")


@functools.cache
def solver_object(constructor: str, device: torch.device) -> ctypes.c_void_p:
    """A handle or a parameter set, made once per device, as by `cusolverDnCreate`."""
    made = ctypes.c_void_p()
    with torch.cuda.device(device):
        call_solver(constructor, ctypes.byref(made))
    return made


def require_solved(name: str, info: torch.Tensor) -> None:
    """Raise if a routine's status array reports a matrix that it could not solve."""
    statuses = info.tolist()
    if any(statuses):
        index = next(i for i, status in enumerate(statuses) if status)
        raise RuntimeError(f"{name} did not solve matrix {index}: info is {statuses[index]}")


def syev_batched(a: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Eigenvectors, in columns, and ascending eigenvalues of symmetric or Hermitian matrices."""
    if not a.is_cuda:
        raise RuntimeError("cuSOLVER needs a GPU")
    batch, n, _ = a.shape
    # Read by columns, each matrix is its own conjugate; so are the vectors that overwrite it.
    vectors = a.clone(memory_format=torch.contiguous_format)
    values = a.new_empty(batch, n, dtype=a.dtype.to_real())
    if not a.numel():
        return vectors, values
    info = a.new_empty(batch, dtype=torch.int32)
    kind, order, count = _SOLVER_DATA_TYPES[a.dtype], ctypes.c_int64(n), ctypes.c_int64(batch)
    handle = solver_object("cusolverDnCreate", a.device)
    options = solver_object("cusolverDnCreateParams", a.device)
    matrices = (order, kind, vectors, order, _SOLVER_DATA_TYPES[values.dtype], values, kind)
    problem = (handle, options, _WITH_VECTORS, _LOWER, *matrices)
    routine, key = "cusolverDnXsyevBatched", (a.device, a.dtype, batch, n)
    with torch.cuda.device(a.device):
        if key not in _workspaces:
            sizes = ctypes.c_size_t(), ctypes.c_size_t()
            call_solver(f"{routine}_bufferSize", *problem, *map(ctypes.byref, sizes), count)
            _workspaces[key] = (
                a.new_empty(sizes[0].value, dtype=torch.uint8),
                torch.empty(sizes[1].value, dtype=torch.uint8, device="cpu"),
            )
        buffers = [x for space in _workspaces[key] for x in (space, ctypes.c_size_t(len(space)))]
        call_solver(routine, *problem, *buffers, info, count)
    require_solved(routine, info)
    return vectors.mH, values
