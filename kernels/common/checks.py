"""Validation of what a caller passes to a kernel."""

import os

import torch

# The emulator runs kernels on host memory. Anywhere else a host pointer would fault on the card.
_HOST_TENSORS_RUN = bool(os.environ.get("POPKIT_EMULATOR"))


def require_matrices(
    a: object, name: str = "input", dtype: torch.dtype = torch.float32, square: bool = True
) -> None:
    """Raise unless `a` is a dense (batch, rows, columns) tensor that the kernels can reach.

    Strides are not checked: the caller makes the tensor contiguous if it needs that.
    """
    if not isinstance(a, torch.Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, not {type(a).__name__}")
    if a.dtype is not dtype:
        raise TypeError(f"{name} must have dtype {dtype}, not {a.dtype}")
    if a.layout is not torch.strided:
        raise TypeError(f"{name} must be dense, not {a.layout}")
    shape = a.shape
    if len(shape) != 3 or (square and shape[1] != shape[2]):
        wanted = "(batch, n, n)" if square else "(batch, rows, columns)"
        raise ValueError(f"{name} must have shape {wanted}, not {tuple(shape)}")
    if not (a.is_cpu if _HOST_TENSORS_RUN else a.is_cuda):
        wanted = "the CPU while kernels are emulated" if _HOST_TENSORS_RUN else "a CUDA device"
        raise ValueError(f"{name} must be on {wanted}, not on {a.device}")
