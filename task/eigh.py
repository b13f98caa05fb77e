"""Types of GPU MODE's `eigh` problem, batched symmetric eigendecomposition. Staged as task.py."""

from typing import NotRequired, TypeAlias, TypedDict

import torch

# A: contiguous float32 (batch, n, n), symmetric
input_t: TypeAlias = torch.Tensor
# (Q, L): eigenvectors in the columns of Q (batch, n, n), eigenvalues ascending in L (batch, n)
output_t: TypeAlias = tuple[torch.Tensor, torch.Tensor]


class TestSpec(TypedDict):
    batch: int
    n: int
    cond: int
    seed: int
    case: NotRequired[str]
