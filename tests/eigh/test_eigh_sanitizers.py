"""compute-sanitizer on every kernel of the eigh entry. Run as a script, this is its subject."""

import sys

import pytest
import torch
from eigh_matrices import two_tight_bands

SHAPES = [(4, n) for n in (3, 7, 12, 20, 32, 36, 50, 64, 70)] + [(700, 12), (1, 200), (2, 225)]
# racecheck takes about a second for each panel that a cluster reduces.
LARGE_SHAPES = {
    "memcheck": [(300, 70), (140, 230), (4, 400), (32, 530), (8, 1030), (2, 2049)],
    "racecheck": [(1, 390), (1, 550)],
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
        yield a


@pytest.mark.gpu
def test_the_sanitizer_finds_nothing(sanitize):
    done = sanitize(__file__)
    assert done.returncode == 0, done.stdout + done.stderr


if __name__ == "__main__":
    from popkit.kernels.eigh.entry import custom_kernel

    for a in make_inputs(sys.argv[1]):
        custom_kernel(a.cuda())
        torch.cuda.synchronize()
        print("done", tuple(a.shape), flush=True)
