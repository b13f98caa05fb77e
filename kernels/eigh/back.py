"""The back-transform: from eigenvectors of the tridiagonal matrix to those of the original."""

import torch

from ..common.allocate import empty_vector
from ..common.loader import Library
from ..common.source import cuda_source

_BACK = Library(cuda_source(__file__, "back.cu"))

_WIDEST_STRIP = 1024  # Longer rows do not fit in registers, and go through library products.
_WIDE_BLOCK = 256
_FACTOR_BYTES_PER_ROW = 128


def back_transform(rows: torch.Tensor, reflectors: torch.Tensor, n: int) -> None:
    """Replace each row z by H_0 H_1 ... z, where H_j reflects along row j of `reflectors`.

    Only the columns j + 1 to n - 1 of that row need be defined, and all may be overwritten.
    """
    batch, m, _ = rows.shape
    if m > _WIDEST_STRIP:
        _apply_wide_blocks(rows, reflectors, n)
        return
    factors = empty_vector(rows, batch * (m + 32) * _FACTOR_BYTES_PER_ROW, torch.uint8)
    _BACK.apply_panels(rows, reflectors, factors, batch, n, m, rows.dtype is torch.float32)


def _apply_wide_blocks(rows: torch.Tensor, reflectors: torch.Tensor, n: int) -> None:
    """X <- X - (X V')(T' V) for each block V of reflectors, from the last to the first."""
    batch, m, _ = rows.shape
    reflectors.triu_(1)[:, :, n:] = 0
    starts = range(0, m, _WIDE_BLOCK)
    blocks = [reflectors[:, start : start + _WIDE_BLOCK, start:] for start in starts]
    grams = rows.new_empty(len(blocks), batch, _WIDE_BLOCK, _WIDE_BLOCK, dtype=torch.float32)
    for gram, v in zip(grams, blocks, strict=True):
        size = v.shape[1]
        torch.bmm(v, v.mT, out_dtype=torch.float32, out=gram[:, :size, :size])
    factors = torch.empty_like(grams, dtype=torch.float16)
    _BACK.factor_wide_blocks(grams, factors, batch, m)
    for index, v in reversed(list(enumerate(blocks))):
        _, size, length = v.shape
        tail = rows[:, :, m - length :]
        tail.baddbmm_(tail @ v.mT, factors[index, :, :size, :size] @ v, alpha=-1)
