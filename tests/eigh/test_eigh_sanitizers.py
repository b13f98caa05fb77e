"""compute-sanitizer on every kernel of the eigh entry. Run as a script, this is its subject."""

import sys

import pytest
import torch
from eigh_matrices import two_tight_bands

from popkit.kernels.common.loader import Library
from popkit.kernels.common.source import cuda_source
from popkit.kernels.eigh.back import _BACK
from popkit.kernels.eigh.divide import solve_tridiagonal
from popkit.kernels.eigh.entry import custom_kernel

SHAPES = {
    "small": [(4, n) for n in (3, 5, 7, 9, 12, 15, 20, 32, 35, 45, 50, 64, 67)],
    "many small": [(265, n) for n in (17, 23, 31, 55, 67)]
    + [(661, 55)]
    + [(133, n) for n in (33, 35, 41, 47)],
    "fp32": [(4, 70), (300, 70), (1, 200)],
    "one block": [(2, 225), (140, 230)],
    "eight blocks": [(1, 390)],
    "four blocks": [(16, 530)],
    "large": [(4, 1030), (1, 2049)],
}
# Too slow for racecheck: full batches, in which matrices take turns.
MEMCHECK_SHAPES = {
    "eight blocks": [(4, 400)],
    "four blocks": [(32, 530)],
    "large": [(8, 1030), (2, 2049)],
}
# racecheck takes up to a minute for a panel of a wide cluster, and reports races inside cuBLAS. So
# it sees the large sizes in parts: one panel in each layout, and our later kernels.
STRETCHES = {"wide": (1040, False), "widest": (2064, False), "spread": (2064, True)}


def solve(batch, n, tool):
    """Where a batch has room, it holds a matrix that needs refining, a diagonal one and a NaN."""
    a = torch.randn(batch, n, n)
    if n > 64:
        a[-1] = two_tight_bands(n, 0.3)
    if batch > 3:
        a[1] = a[1].diag().diag()
        a[2, 1, 0] = torch.nan
    if tool == "racecheck" and n > 224:  # The rest only choose the kernels.
        a[3:-1] *= torch.eye(n)
    custom_kernel(a.cuda())


def run_later_stages(batch, n):
    """The kernels that follow the reduction and that only n above 1024 gets."""
    m = -(-n // 32) * 32
    d, e = torch.randn(2, batch, m, device="cuda")
    d[:, n:], e[:, n - 1 :] = 0, 0
    solve_tridiagonal(d, e, n, precise=False)
    grams = torch.eye(256, device="cuda").repeat(-(-m // 256), batch, 1, 1)
    _BACK.factor_wide_blocks(grams, torch.empty_like(grams, dtype=torch.float16), batch, m)


def reduce_one_panel(n, spread):
    side = -(-n // 64) * 64
    tiles, reflectors, mail = (torch.randn(3, side, side, device="cuda") / 16).half()
    panels, vectors = torch.zeros(2, side, 16, device="cuda")
    work = torch.ones(1, device="cuda"), tiles, panels, vectors, reflectors
    unit = Library(cuda_source(__file__, "reduce_stretch.cu"))
    unit.reduce_stretch(*work, 1, n, mail if spread else None)
    assert vectors.any()


@pytest.mark.gpu
@pytest.mark.parametrize("part", [*SHAPES, *STRETCHES])
def test_the_sanitizer_finds_nothing(sanitize, part):
    assert not sanitize(__file__, part)


if __name__ == "__main__":
    torch.manual_seed(0)
    tool, part = sys.argv[1:]
    if part in STRETCHES:
        reduce_one_panel(*STRETCHES[part])
    more = MEMCHECK_SHAPES.get(part, []) if tool == "memcheck" else []
    for shape in SHAPES.get(part, []) + more:
        if (tool, part) == ("racecheck", "large"):
            run_later_stages(*shape)
        else:
            solve(*shape, tool)
    torch.cuda.synchronize()
