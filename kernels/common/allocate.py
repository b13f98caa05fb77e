"""Fresh, contiguous outputs for calls so short that the host's time decides."""

import torch

# What torch's own compiled code allocates with: the same caching allocator as torch.empty, without
# the dispatcher. It takes no device, so it serves only where there is one card.
_empty_on_card = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
_ONE_CARD = torch.cuda.device_count() == 1


def empty_matrices(like: torch.Tensor, batch: int, rows: int, columns: int) -> torch.Tensor:
    """A tensor (batch, rows, columns) with the dtype and device of `like`."""
    if not _ONE_CARD:
        return like.new_empty(batch, rows, columns)
    matrices: torch.Tensor = _empty_on_card(
        (batch, rows, columns), (rows * columns, columns, 1), like.dtype
    )
    return matrices


def empty_values(like: torch.Tensor, batch: int, count: int, dtype: torch.dtype) -> torch.Tensor:
    """A tensor (batch, count) on the device of `like`."""
    if not _ONE_CARD:
        return like.new_empty(batch, count, dtype=dtype)
    values: torch.Tensor = _empty_on_card((batch, count), (count, 1), dtype)
    return values
