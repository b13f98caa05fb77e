"""A batched matrix product in Triton: each program owns one square tile of one result."""

import torch
import triton
import triton.language as tl

TILE = 32  # try `popkit bench --set TILE=16,32,64`


@triton.jit
def multiply_tiles(a, b, c, m, n, k, SIDE: tl.constexpr):
    matrix = tl.program_id(0).to(tl.int64)
    rows = tl.program_id(1) * SIDE + tl.arange(0, SIDE)[:, None]
    columns = tl.program_id(2) * SIDE + tl.arange(0, SIDE)[None, :]
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for step in range(0, k, SIDE):
        inner = step + tl.arange(0, SIDE)
        across, down = inner[None, :], inner[:, None]
        left = tl.load(a + (matrix * m + rows) * k + across, (rows < m) & (across < k), 0.0)
        right = tl.load(b + (matrix * n + columns) * k + down, (columns < n) & (down < k), 0.0)
        total = tl.dot(left, right, total, input_precision="ieee")  # the default rounds to TF32
    tl.store(c + (matrix * m + rows) * n + columns, total, (rows < m) & (columns < n))


def multiply(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """A B^T, for float32 A of shape (batch, m, k) and B of shape (batch, n, k)."""
    (batch, m, k), n = a.shape, b.shape[1]
    c = a.new_empty(batch, m, n)
    grid = (batch, triton.cdiv(m, TILE), triton.cdiv(n, TILE))
    multiply_tiles[grid](a.contiguous(), b.contiguous(), c, m, n, k, TILE)
    return c
