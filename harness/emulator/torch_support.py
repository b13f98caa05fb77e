"""Gives torch on the CPU the behaviour that kernels' drivers rely on with a GPU."""

import functools
from collections.abc import Callable
from typing import Any

import torch


def _with_out_dtype(product: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Accumulate in fp32, as cuBLAS does. The last positional argument is the result's type."""

    def run(*arguments: Any, out: torch.Tensor | None = None, **scalars: Any) -> torch.Tensor:
        *operands, dtype = arguments
        left, right = operands[-2:]
        if left.dtype != right.dtype or dtype not in (left.dtype, torch.float32):
            raise RuntimeError(f"no product of {left.dtype} and {right.dtype} gives {dtype}")
        result = product(*(operand.float() for operand in operands), **scalars).to(dtype)
        if out is None:
            return result
        if out.dtype != dtype or out.shape != result.shape:
            raise RuntimeError(f"out must be {dtype} of shape {tuple(result.shape)}")
        return out.copy_(result)

    return run


@functools.cache
def patch_torch() -> torch.library.Library:
    """The registrations last as long as the returned object, which the cache keeps."""
    # This fills what torch.empty returns with NaN, so that reading it shows. The public switch
    # would import the whole of torch's compiler.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    library = torch.library.Library("aten", "IMPL")
    for name in ("mm", "bmm", "addmm", "baddbmm"):
        for overload in {"dtype", "dtype_out"} & {*getattr(torch.ops.aten, name).overloads()}:
            run = _with_out_dtype(getattr(torch, name))
            library.impl(f"{name}.{overload}", run, "CPU")
    return library
