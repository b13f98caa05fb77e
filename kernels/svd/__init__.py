"""Batched singular value decomposition of small matrices."""
