"""Fresh, contiguous tensors for calls so short that the host's time decides."""

from collections.abc import Callable
from functools import lru_cache

import torch

# What torch's own compiled code allocates with: the same caching allocator as torch.empty, without
# the dispatcher. It takes no device, so it serves only where there is one card.
_empty_on_card: Callable[..., torch.Tensor]
_empty_on_card = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
_ONE_CARD = torch.cuda.device_count() == 1


def empty_matrices(
    like: torch.Tensor, batch: int, rows: int, columns: int, dtype: torch.dtype | None = None
) -> torch.Tensor:
    """A tensor (batch, rows, columns) on the device of `like`, by default with its dtype."""
    if not _ONE_CARD:
        return like.new_empty(batch, rows, columns, dtype=dtype)
    return _empty_on_card((batch, rows, columns), (rows * columns, columns, 1), dtype or like.dtype)


def empty_values(like: torch.Tensor, batch: int, count: int, dtype: torch.dtype) -> torch.Tensor:
    """A tensor (batch, count) on the device of `like`."""
    if not _ONE_CARD:
        return like.new_empty(batch, count, dtype=dtype)
    return _empty_on_card((batch, count), (count, 1), dtype)


def empty_vector(like: torch.Tensor, count: int, dtype: torch.dtype) -> torch.Tensor:
    """A tensor (count,) on the device of `like`."""
    if not _ONE_CARD:
        return like.new_empty(count, dtype=dtype)
    return _empty_on_card((count,), (1,), dtype)


@lru_cache(maxsize=1024)
def ask_size(function: Callable[..., None], *arguments: int) -> int:
    """What a unit's function writes to the int64_t that is its first parameter. Remembered."""
    size = torch.empty((), dtype=torch.int64, device="cpu")
    function(size, *arguments)
    return int(size)
