"""compute-sanitizer on every kernel of the Cholesky entry. Run as a script, this is its subject."""

import pytest
import torch
from cholesky_inputs import SMALL_PATHS, make_matrix

SHAPES = [
    *SMALL_PATHS,
    (1024, 37),
    (530, 70),
    (530, 80),
    (70, 144),
    (70, 150),
    (70, 307),
    (70, 320),
    (2, 451),
    (2, 448),
]


def make_inputs():
    """Each batch holds a matrix that needs refining or redoing, and one that fails."""
    for batch, n in SHAPES:
        a = make_matrix("dense", n, 2, "cpu").repeat(batch + 1, 1, 1)
        a[0] = make_matrix("lowrank", n, 4, "cpu")
        a[1, n // 2, n // 2] = -1
        yield a


@pytest.mark.gpu
def test_the_sanitizer_finds_nothing(sanitize):
    assert not sanitize(__file__)


if __name__ == "__main__":
    from popkit.kernels.cholesky.entry import custom_kernel
    from popkit.kernels.cholesky.tiled import factor_tiled, plan_tiles

    for a in make_inputs():
        custom_kernel(a.cuda())
    # The build and the panels that much larger matrices get.
    factor_tiled(a.cuda(), plan_tiles(*a.shape[:2])._replace(width=3, blocks_per_sm=2))
    torch.cuda.synchronize()
