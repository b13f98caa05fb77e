"""The Cholesky entry on every family of input, at both sides of every change of kernel."""

import pytest
import torch
from cholesky_inputs import (
    CONDS,
    FAMILIES,
    PATHS,
    clear_of_rounding,
    gaussian_process,
    make_matrix,
    on_gpu,
)

from popkit.kernels.cholesky.entry import ONCHIP_LIMIT, TINY_LIMIT, custom_kernel
from popkit.reference import cholesky
from popkit.reference.draws import Draws
from popkit.reference.gates import EPSILON

BOUNDARIES = [1, 2, 4, 5, 8, 9, 12, 13, 16, 17, 24, 25, 32, 33, 40, 41, 64, 65, 128, 129]
BOARD_SHAPES = [
    *[(4096, 32), (1024, 64), (256, 128), (64, 256), (16, 512), (640, 512), (4, 1024), (60, 1024)],
    *[(2, 2048), (8, 2048), (1, 4096), (2, 4096), (1, 8192)],
]
LARGE_BOUNDARIES = [
    *[(600, 65), (200, 192), (200, 193), (66, 303), (67, 304), (42, 305), (43, 305), (66, 368)],
    *[(90, 447), (91, 447), (91, 448), (9, 447), (9, 448), (9, 513), (33, 512)],
    *[(3, 1025), (1, 4097)],
]


def in_batches(matrices, batch):
    """Every matrix at least once, in batches of exactly this size."""
    stack = torch.stack(matrices)
    for first in range(0, len(stack), batch):
        yield stack[torch.arange(first, first + batch, device=stack.device) % len(stack)]


def require_half_the_gate(matrices, batch):
    legal = [a for a in matrices if clear_of_rounding(a)]
    assert legal
    for a in in_batches(legal, batch or len(legal)):
        factor = custom_kernel(a)
        verdict = cholesky.check(a, factor)
        assert verdict.passed, verdict.message
        assert verdict.shares["reconstruction"] <= 0.5
        assert not factor.triu(1).any()


@pytest.mark.parametrize("n", BOUNDARIES)
def test_every_family_at_the_small_boundaries(n, device):
    matrices = [make_matrix(family, n, cond, device) for family in FAMILIES for cond in CONDS]
    require_half_the_gate(matrices, batch=None)


@pytest.mark.parametrize("n", [304, 305])
def test_every_family_where_the_matrix_leaves_the_chip(n, device):
    matrices = [make_matrix(family, n, cond, device) for family in FAMILIES for cond in (1, 5)]
    require_half_the_gate(matrices, batch=None)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("batch", "n"), on_gpu(*BOARD_SHAPES, *LARGE_BOUNDARIES))
def test_every_family_at_full_size(batch, n, family, device):
    require_half_the_gate([make_matrix(family, n, cond, device) for cond in CONDS], batch)


@pytest.mark.gpu
@pytest.mark.parametrize("n", [9216, 9217])
def test_every_family_where_library_products_take_over(n, device):
    for family in FAMILIES:
        require_half_the_gate([make_matrix(family, n, cond, device) for cond in CONDS], batch=1)


@pytest.mark.parametrize(("batch", "n"), PATHS)
def test_kernel_matrices_with_little_jitter(batch, n, device):
    """Multiplying by the inverses of their diagonal blocks, unrefined, breaks down on these."""
    widths, jitters = (0.003, 0.01, 0.03, 0.1, 0.3), (1e-4, 1e-5, 5e-6)
    matrices = [gaussian_process(n, w, jitter, device) for w in widths for jitter in jitters]
    require_half_the_gate(matrices, batch)


@pytest.mark.parametrize(("batch", "n"), PATHS)
def test_small_rows_are_as_accurate_as_large_ones(batch, n, device):
    """The board's gate sees only the largest entries; this one scales to a unit diagonal."""
    matrices = [make_matrix("extreme", n, cond, device) for cond in range(3)]
    for a in in_batches(matrices, batch):
        factor, scales = custom_kernel(a)[:3].double(), a[:3].diagonal(0, 1, 2).double().rsqrt()
        residual = (factor @ factor.mT - a[:3]) * scales[:, :, None] * scales[:, None, :]
        assert residual.abs().max() < (32 * EPSILON if n <= ONCHIP_LIMIT else 2e-3)


@pytest.mark.parametrize("n", [3, 32, 48, 306])
@pytest.mark.parametrize("scale", [2.0**-130, 2.0**125])
def test_both_ends_of_the_float_range(n, scale, device):
    a = (make_matrix("tridiagonal", n, 0, device).double() * scale).float()[None]
    exact = torch.linalg.cholesky(a.double())
    assert (custom_kernel(a) - exact).abs().max() < 1e-3 * exact.max()


def solve_error(factor, exact_factor, right_side):
    exact = torch.cholesky_solve(right_side, exact_factor)
    return (torch.cholesky_solve(right_side, factor.double()) - exact).norm() / exact.norm()


@pytest.mark.parametrize(("batch", "n"), PATHS)
def test_a_solve_with_the_factor_is_accurate(batch, n, device):
    """One fp16 product can pass the gate while a solve is far off."""
    cases = [("dense", 2), ("dense", 4), ("lowrank", 3), ("spectrum", 4), ("rbf", 4)]
    cases += [("equicorrelated", 3), ("autoregressive", 3)]
    matrices = [make_matrix(family, n, cond, device) for family, cond in cases]
    right_side = Draws(n, device).normal(n, 4, dtype=torch.float64)
    factors = torch.cat([custom_kernel(a)[: len(cases)] for a in in_batches(matrices, batch)])
    for case, a, factor in zip(cases, matrices, factors, strict=False):
        exact = torch.linalg.cholesky(a.double())
        torch_error = solve_error(torch.linalg.cholesky(a), exact, right_side)
        # Small matrices always get fp32 accuracy; large ones where their pivots ask for it.
        floor = 1e-3 if n <= ONCHIP_LIMIT else 1e-2
        assert solve_error(factor, exact, right_side) < max(10 * torch_error, floor), case


@pytest.mark.parametrize(
    ("batch", "n"),
    [
        *[(60, 7), (60, 29), (1024, 40), (30, 64), (4, 144)],
        *[(48, 306), (9, 305), (9, 448), (5, 481)],
        *on_gpu((300, 512), (6, 2049)),
    ],
)
def test_pivots_lost_to_rounding_are_rescued(batch, n, device):
    """The last pivot is put just above zero, so that float32 fails on many of these."""
    a = cholesky.generate_input(batch, n, 2, n, "dense", device="cpu")
    last = torch.linalg.cholesky(a.double())[:, -1, -1] ** 2
    exact = a[:, -1, -1] - last
    a[:, -1, -1] = torch.nextafter(exact.float(), torch.tensor(torch.inf))
    assert not torch.linalg.cholesky_ex(a.double()).info.any()
    a = a.to(device)
    factor = custom_kernel(a)
    assert cholesky.check(a, factor).passed
    assert not factor.triu(1).any()


@pytest.mark.gpu
def test_a_rescue_when_all_pivots_are_near_rounding(device):
    a = cholesky.generate_input(1, 511, 6, 347654269, "lowrank", device=device)
    assert cholesky.check(a, custom_kernel(a)).passed


@pytest.mark.parametrize("n", [33, TINY_LIMIT])
def test_every_family_in_a_batch_large_enough_for_the_tiny_kernel(n, device):
    matrices = [make_matrix(family, n, cond, device) for family in FAMILIES for cond in CONDS]
    require_half_the_gate(matrices, batch=1024)
