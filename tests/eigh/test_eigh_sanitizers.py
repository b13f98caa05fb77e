"""compute-sanitizer on every kernel of the eigh entry. Run as a script, this is its subject."""

import sys

import pytest
import torch
from eigh_matrices import hard_matrices, two_tight_bands

from popkit.kernels.common.loader import Library
from popkit.kernels.common.source import cuda_source
from popkit.kernels.eigh import divide, entry

SHAPES = {
    "small": [(4, n) for n in (3, 5, 7, 9, 12, 15, 20, 32, 35, 45, 50, 64, 67)],
    "many small": [(265, n) for n in (17, 23, 31, 55, 67)]
    + [(661, 55)]
    + [(133, n) for n in (33, 35, 41, 47)],
    "fp32": [(4, 70), (300, 70), (1, 200)],
    "one block": [(2, 225), (140, 230)],
    "eight blocks": [(1, 390)],
    "four blocks": [(16, 530)],
    "library products": [(4, 1030)],
    "polished": [(1, 1290)],
    "far lists": [],
}
# Too slow for racecheck: full batches, in which matrices take turns.
MEMCHECK_SHAPES = {
    "eight blocks": [(4, 400)],
    "four blocks": [(32, 530)],
    "library products": [(8, 1030)],
    "polished": [(1, 2049), (2, 2049)],
    "far lists": [(2, 4130)],
}
# racecheck takes a minute for a panel of a wide cluster. So above n = 1024 it sees a call in two
# parts: a few panels of each kernel of the reduction (as in reduce_stretch.cu), and the rest.
STRETCHES = {"wide": 1376, "spread": 2112, "far": 4160}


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
    if tool == "racecheck" and n > 1024:
        a[-1] = hard_matrices(n)["path laplacian"]
        entry.tridiagonalize = take_as_tridiagonal
    entry.custom_kernel(a.cuda())


def take_as_tridiagonal(a, scale, shift, precise):
    """Stands in for the reduction."""
    batch, n, _ = a.shape
    m = -(-n // 32) * 32
    d, e = a.new_zeros(2, batch, m)
    d[:, :n], e[:, : n - 1] = a.diagonal(0, 1, 2) - shift[:, None], a.diagonal(-1, 1, 2)
    d, e = ((scale[:, None] * part).nan_to_num() for part in (d, e))
    return d, e, a.new_zeros(batch, m, m, dtype=torch.float16)


def merge_with_far_lists(n):
    divide._NEAR_ROWS = 256
    divide.solve_tridiagonal(*torch.randn(2, 2, n, device="cuda"), n, precise=False)


def reduce_first_panels(kernel):
    n = STRETCHES[kernel]
    side = -(-n // 64) * 64
    tiles, reflectors, scratch = (torch.randn(3, side, side, device="cuda") / 16).half()
    panels, vectors = torch.zeros(2, side, 16, device="cuda")
    work = torch.ones(1, device="cuda"), None, tiles, panels, vectors, reflectors
    unit = Library(cuda_source(__file__, "reduce_stretch.cu"))
    unit.reduce_stretch(*work, 1, n, scratch, list(STRETCHES).index(kernel))
    assert vectors.any()


@pytest.mark.gpu
@pytest.mark.parametrize("part", [*SHAPES, *STRETCHES])
def test_the_sanitizer_finds_nothing(sanitize, part):
    assert not sanitize(__file__, part)


if __name__ == "__main__":
    torch.manual_seed(0)
    tool, part = sys.argv[1:]
    if part in STRETCHES:
        reduce_first_panels(part)
    more = MEMCHECK_SHAPES.get(part, []) if tool == "memcheck" else []
    for shape in SHAPES.get(part, []) + more:
        solve(*shape, tool)
    if part == "far lists":
        merge_with_far_lists(544)
    torch.cuda.synchronize()
