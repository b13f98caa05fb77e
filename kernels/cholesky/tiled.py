"""Cholesky factorisation of matrices too large for one thread block."""

from functools import lru_cache
from typing import NamedTuple

import torch

from ..common.allocate import ask_size, empty_matrices, empty_vector
from ..common.loader import Library
from ..common.source import cuda_source

_TILED_SOURCE = cuda_source(__file__, "tiled.cu")
_TILED = {count: Library(_TILED_SOURCE, flags=[f"-DBLOCKS_PER_SM={count}"]) for count in (1, 2)}
_TILE_SIDE = 64

# Rounding L to fp16 can leave a residual of 2**-11 of the matrix's norm. From this size on, that is
# under 10 n times float32's epsilon.
_ONE_PART_FROM = 448
# Above this size, the library's faster products make up for stopping after every panel.
_ONE_PANEL_TO = 9216
_PANEL_TILES = 16
# Finished tiles that about fill the L2 cache.
_CACHED_TILES = 4096
# With no more rows of tiles than this in flight, the chain of pivots sets much of the time.
_FEW_ROWS = 256


class TilePlan(NamedTuple):
    """How to run a batch. Only `parts` and `width` have any effect on the result."""

    parts: int  # fp16 numbers that stand for an entry of L in products.
    width: int  # Tile columns in a launch; library products carry them to later launches.
    blocks_per_sm: int
    group: int  # Matrices that advance together.
    band: int  # Rows of tiles that advance together.
    urgent: int  # Tasks under a diagonal tile that follow its factorisation step by step.


@lru_cache(maxsize=256)
def plan_tiles(batch: int, n: int) -> TilePlan:
    """Choose the plan for a shape."""
    tiles = -(-n // _TILE_SIDE)
    parts = 1 if n >= _ONE_PART_FROM else 2
    width = _PANEL_TILES if n > _ONE_PANEL_TO else tiles
    # A group fits the cache, or overflows it up to twice if it would have too few rows.
    cached = _CACHED_TILES / (tiles * (tiles + 1) / 2)
    largest_group = int(max(cached, min(_FEW_ROWS / tiles, 2 * cached), 1))
    group = -(-batch // -(-batch // largest_group))
    urgent = 3 if group == 1 or group * tiles <= _FEW_ROWS else 0
    # A second block slows the pivots, and pays only where there is much else to do.
    blocks_per_sm = 1 if batch * tiles <= 128 and batch * tiles**2 < 8192 else 2
    return TilePlan(parts, width, blocks_per_sm, group, _CACHED_TILES // _PANEL_TILES, urgent)


def factor_tiled(a: torch.Tensor, plan: TilePlan | None = None) -> torch.Tensor:
    """Return the lower factors of a contiguous, non-empty float32 batch."""
    batch, n, _ = a.shape
    parts, width, blocks_per_sm, *schedule = plan or plan_tiles(batch, n)
    tiles = -(-n // _TILE_SIDE)
    factor = empty_matrices(a, batch, n, n)
    workspace = empty_vector(a, ask_size(_TILED[1].tiled_workspace_bytes, batch, n), torch.uint8)
    side = tiles * _TILE_SIDE
    rounded = empty_matrices(a, batch, side, side, torch.float16) if width < tiles else None
    for first in range(0, tiles, width):
        columns = min(width, tiles - first)
        update = None
        if rounded is not None and first:
            left = rounded[:, first * _TILE_SIDE :, : first * _TILE_SIDE]
            update = torch.bmm(left, left[:, : columns * _TILE_SIDE].mT, out_dtype=torch.float32)
        _TILED[blocks_per_sm].tiled_factor_panel(
            a, factor, workspace, update, rounded, batch, n, first, columns, parts, *schedule
        )
    return factor
