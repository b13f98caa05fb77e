"""Types of the local `heev` problem, batched Hermitian eigendecomposition. Staged as task.py."""

from typing import NotRequired, TypeAlias, TypedDict

import torch

# A: contiguous (batch, n, n), Hermitian; float32, float64, complex64 or complex128
input_t: TypeAlias = torch.Tensor
# (Q, L): eigenvectors in the columns of Q (batch, n, n), of A's dtype; real eigenvalues of the same
# precision, ascending, in L (batch, n)
output_t: TypeAlias = tuple[torch.Tensor, torch.Tensor]


class TestSpec(TypedDict):
    batch: int
    n: int
    cond: int
    seed: int
    case: NotRequired[str]
    dtype: NotRequired[str]
