"""Box copies against plain torch: on a card that tests the instructions, elsewhere their twins."""

import pytest
import torch

from popkit.kernels.common.loader import Library
from popkit.kernels.common.source import cuda_source


@pytest.mark.parametrize(("row", "column"), [(0, 0), (5, 4), (30, 32)])
def test_a_box_is_swizzled_padded_and_clipped(row, column, device):
    m = 40
    matrices = torch.arange(2.0 * m * m, device=device).view(2, m, m)
    expected, seen = matrices.clone(), matrices.new_empty(16, 32)
    box = slice(row, row + 16), slice(column, column + 32)
    expected[1][box] = expected[0][box]
    Library(cuda_source(__file__, "boxes.cu")).move_box(matrices, seen, m, row, column)
    assert torch.equal(seen, torch.nn.functional.pad(expected[0], (0, 32, 0, 16))[box])
    assert torch.equal(matrices, expected)
