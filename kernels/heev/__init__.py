"""Batched Hermitian eigendecomposition of small matrices."""
