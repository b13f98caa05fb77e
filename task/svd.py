"""Types of the local `svd` problem, batched singular value decomposition. Staged as task.py."""

from typing import NotRequired, TypeAlias, TypedDict

import torch

# A: contiguous (batch, m, n); float32, float64, complex64 or complex128
input_t: TypeAlias = torch.Tensor
# (U, S, Vh), with k = min(m, n): U (batch, m, k) and Vh (batch, k, n) of A's dtype; real singular
# values of the same precision, descending, in S (batch, k)
output_t: TypeAlias = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


class TestSpec(TypedDict):
    batch: int
    n: int
    cond: int
    seed: int
    case: NotRequired[str]
    dtype: NotRequired[str]
    m: NotRequired[int]  # n if left out
