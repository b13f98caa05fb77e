"""A batched matrix product in plain torch."""

import torch


def multiply(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """A B^T, for float32 A of shape (batch, m, k) and B of shape (batch, n, k)."""
    return a @ b.mT
