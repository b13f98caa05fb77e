"""Batched Cholesky factorisation."""
