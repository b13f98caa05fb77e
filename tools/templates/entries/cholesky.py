"""A starting point: recursive Cholesky, with the trailing update done by your own product."""

import torch
from multiply import multiply

from task import input_t, output_t

LEAF = 64  # try `popkit bench --set LEAF=64,256,1024`


def factor(a: torch.Tensor) -> torch.Tensor:
    n = a.shape[-1]
    if n <= LEAF:
        return torch.linalg.cholesky_ex(a).L
    half = n // 2
    top = factor(a[:, :half, :half])
    below = torch.linalg.solve_triangular(top.mT, a[:, half:, :half], upper=True, left=False)
    result = torch.zeros_like(a)
    result[:, :half, :half] = top
    result[:, half:, :half] = below
    result[:, half:, half:] = factor(a[:, half:, half:] - multiply(below, below))
    return result


def custom_kernel(data: input_t) -> output_t:
    return factor(data)
