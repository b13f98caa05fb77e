"""Double-precision reciprocals: the first guesses, and what they are refined to."""

import torch

from popkit.kernels.common.loader import Library
from popkit.kernels.common.source import cuda_source


def test_guesses_and_their_refinement(device):
    x = torch.logspace(-300, 300, 1000, dtype=torch.float64, device=device)
    found = x.new_empty(4, len(x))
    Library(cuda_source(__file__, "reciprocals.cu")).reciprocals(x, found, len(x))
    exact = torch.stack([1 / x, 1 / x.sqrt()])
    torch.testing.assert_close(found[:2], exact, rtol=2**-19, atol=0)
    torch.testing.assert_close(found[2:], exact, rtol=2**-51, atol=0)
