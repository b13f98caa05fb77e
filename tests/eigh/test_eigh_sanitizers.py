"""compute-sanitizer on every kernel of the eigh entry. Run as a script, this is its subject."""

import sys

import pytest
import torch
from eigh_matrices import two_tight_bands

from popkit.kernels.common.loader import Library
from popkit.kernels.common.source import cuda_source
from popkit.kernels.eigh.back import _BACK

SHAPES = [
    *[(4, n) for n in (3, 5, 7, 9, 12, 15, 20, 32, 35, 45, 50, 64, 67, 70)],
    *[(265, n) for n in (17, 23, 31, 55, 67)],
    *[(133, n) for n in (33, 35, 41, 47)],
    *[(1, 200), (2, 225)],
]
# racecheck takes seconds for each panel that a cluster reduces, so it sees larger sizes in parts.
LARGE_SHAPES = {
    "memcheck": [(300, 70), (140, 230), (4, 400), (32, 530), (8, 1030), (2, 2049)],
    "racecheck": [(140, 230), (1, 390), (16, 530)],
}


def make_inputs(tool):
    """Where a batch has room, it holds a matrix that needs refining, a diagonal one and a NaN."""
    torch.manual_seed(0)
    for batch, n in SHAPES + LARGE_SHAPES[tool]:
        a = torch.randn(batch, n, n)
        if batch > 1 and n > 64:
            a[1] = two_tight_bands(n, 0.3)
        if batch > 3:
            a[2] = a[2].diag().diag()
            a[3, 1, 0] = torch.nan
        if tool == "racecheck" and n > 224:  # The rest only choose the kernels.
            a[4:] *= torch.eye(n)
        yield a


def run_parts_of_large_sizes():
    """The kernels that only n above 1024 gets: one panel in each layout of the reduction."""
    grams = torch.eye(256, device="cuda").repeat(5, 1, 1, 1)
    _BACK.factor_wide_blocks(grams, torch.empty_like(grams, dtype=torch.float16), 1, 1056)
    unit = Library(cuda_source(__file__, "reduce_stretch.cu"))
    for n in (1040, 2064):
        side = -(-n // 64) * 64
        tiles, reflectors = (torch.randn(2, side, side, device="cuda") / 16).half()
        panels, vectors = torch.zeros(2, side, 16, device="cuda")
        unit.reduce_stretch(torch.ones(1, device="cuda"), tiles, panels, vectors, reflectors, 1, n)
        print("done", n, vectors.count_nonzero().item(), flush=True)


@pytest.mark.gpu
def test_the_sanitizer_finds_nothing(sanitize):
    assert not sanitize(__file__)


if __name__ == "__main__":
    from popkit.kernels.eigh.entry import custom_kernel

    for a in make_inputs(sys.argv[1]):
        custom_kernel(a.cuda())
        torch.cuda.synchronize()
        print("done", tuple(a.shape), flush=True)
    run_parts_of_large_sizes()
