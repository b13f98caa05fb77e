"""Types of GPU MODE's `cholesky` problem, batched Cholesky factorisation. Staged as task.py."""

from typing import NotRequired, TypeAlias, TypedDict

import torch

# A: contiguous float32 (batch, n, n), symmetric positive definite
input_t: TypeAlias = torch.Tensor
# L (batch, n, n): lower triangular with a positive diagonal, and A = L Lᵀ
output_t: TypeAlias = torch.Tensor


class TestSpec(TypedDict):
    batch: int
    n: int
    cond: int
    seed: int
    case: NotRequired[str]
