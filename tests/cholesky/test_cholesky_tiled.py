"""The tiled factorisation under plans that real shapes reach only at sizes too large for CI."""

import pytest
import torch
from cholesky_inputs import make_matrix, on_gpu

from popkit.kernels.cholesky.tiled import TilePlan, factor_tiled, plan_tiles
from popkit.reference import cholesky
from popkit.reference.gates import EPSILON

ROUNDED = TilePlan(parts=1, width=99, blocks_per_sm=1, group=99, band=99, urgent=3)
SPLIT = ROUNDED._replace(parts=2)
SCHEDULES = [
    {"urgent": 0},
    {"urgent": 99},
    {"group": 1, "blocks_per_sm": 2},
    {"group": 2, "urgent": 1},
    {"group": 3, "urgent": 0},
]


def dense(batch, n, device, seed=0):
    return cholesky.generate_input(batch, n, 2, n + seed, device=device)


def levelled_residual(a, factor):
    """The largest entry of L Lᵀ - A, on the scale of a unit diagonal."""
    scales = a.diagonal(0, 1, 2).double().rsqrt()
    residual = factor.double() @ factor.double().mT - a
    return (residual * scales[:, :, None] * scales[:, None, :]).abs().max()


def laplacian(n, device):
    steps = torch.arange(n, device=device)
    return 2 * torch.eye(n, device=device) - ((steps[:, None] - steps).abs() == 1).float()


@pytest.mark.parametrize("n", [1, 17, 64, 65, 128, 190, 192, 260, 321])
@pytest.mark.parametrize(("plan", "limit"), [(ROUNDED, 2**-11), (SPLIT, 16 * EPSILON)])
def test_the_factor_reproduces_the_matrix(n, plan, limit, device):
    a = dense(2, n, device)
    factor = factor_tiled(a, plan)
    assert levelled_residual(a, factor) < limit
    assert not factor.triu(1).any()


@pytest.mark.parametrize("n", [257, 384])
@pytest.mark.parametrize("width", [1, 3, 4])
@pytest.mark.parametrize("band", [1, 4, 99])
def test_library_products_join_panels(n, width, band, device):
    a = dense(2, n, device)
    factor = factor_tiled(a, ROUNDED._replace(width=width, band=band))
    assert levelled_residual(a, factor) < 2**-11
    assert not factor.triu(1).any()
    assert not torch.equal(factor, factor_tiled(a, SPLIT))


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("order", ["descending", "7"])
def test_the_schedule_changes_no_bit(schedule, order, device, monkeypatch):
    a = dense(5, 324, device)
    a[3] = make_matrix("lowrank", 324, 3, device)
    expected = factor_tiled(a, ROUNDED)
    monkeypatch.setenv("POPKIT_EMULATOR_ORDER", order)
    assert torch.equal(factor_tiled(a, ROUNDED._replace(**schedule)), expected)


def test_one_block_alone_finishes_every_task(device, monkeypatch):
    a = torch.stack([make_matrix(family, 200, 3, device) for family in ("tridiagonal", "lowrank")])
    expected = factor_tiled(a, ROUNDED)
    monkeypatch.setenv("POPKIT_EMULATOR_SMS", "1")
    assert torch.equal(factor_tiled(a, ROUNDED), expected)


@pytest.mark.parametrize("width", [2, 99])
def test_only_matrices_that_need_it_are_redone(width, device):
    a = dense(5, 300, device)
    a[1], a[3] = make_matrix("lowrank", 300, 4, device), laplacian(300, device)
    a[4, -1, :], a[4, :, -1] = a[4, -2], a[4, :, -2]
    a[4, -1, -1] = 1.001 * a[4, -2, -2]  # Only the very last pivot is small.
    factor, split = factor_tiled(a, ROUNDED._replace(width=width)), factor_tiled(a, SPLIT)
    assert [torch.equal(*pair) for pair in zip(factor, split, strict=True)] == [0, 1, 0, 1, 1]


def test_an_ill_conditioned_diagonal_block_spoils_no_solve(device):
    """Products with these blocks' inverses break down unless they are refined."""
    steps = torch.arange(300, device=device, dtype=torch.float64)
    a = torch.exp(-0.5 * ((steps[:, None] - steps) / 30) ** 2) + 1e-5 * torch.diag(steps**0)
    a = a.float()[None]
    assert levelled_residual(a, factor_tiled(a)) < 8 * EPSILON


@pytest.mark.parametrize("width", [2, 99])
def test_a_rescue_serves_each_matrix_of_a_mixed_batch(width, device):
    """One matrix is indefinite, one is clean, and the others' middle pivot is barely positive."""
    a = dense(10, 230, device)
    exact = torch.linalg.cholesky(a.double())
    a[2:, 101:, 100] = a[2:, 100, 101:] = 0
    a[2:, 101:, :100] = a[2:, :100, 101:] = 0
    edge = (a[2:, 100, 100] - exact[2:, 100, 100] ** 2).float()
    a[2:, 100, 100] = torch.nextafter(edge, edge + 1)
    a[0, 100, 100] = 0.01
    factor = factor_tiled(a, ROUNDED._replace(width=width))
    assert factor[0, -1, -1].isnan()
    assert not factor.triu(1).any()
    assert levelled_residual(a[1:2], factor[1:2]) < 2**-11
    assert levelled_residual(a[2:], factor[2:]) < 16 * EPSILON


def test_a_nan_of_all_ones_is_not_taken_for_an_unwritten_packet(device):
    a = dense(2, 200, device)
    a[0].view(torch.int32).fill_(-1)
    factor = factor_tiled(a, ROUNDED)
    assert factor[0, -1, -1].isnan()
    assert factor[1].isfinite().all()


def test_an_input_that_starts_off_a_sixteen_byte_boundary(device):
    a = dense(2, 192, device)
    shifted = torch.empty(a.numel() + 1, device=device)[1:].view_as(a).copy_(a)
    assert torch.equal(factor_tiled(shifted, ROUNDED), factor_tiled(a, ROUNDED))


def test_the_worst_rounding_stays_within_half_the_gate(device):
    """Every entry of the first column lies just under halfway between two fp16 numbers."""
    n = next(n for n in range(1, 4096) if plan_tiles(1, n).parts == 1)
    a = torch.full((1, n, n), 0.5 * (1 + 0.999 * 2**-11), device=device)
    a[0, 1:, 1:] **= 2
    a[0].diagonal().fill_(0.5)[0] = 1
    assert 0.3 < cholesky.check(a, factor_tiled(a)).shares["reconstruction"] <= 0.5


@pytest.mark.parametrize(("batch", "n"), on_gpu((640, 512), (60, 1024), (2, 4096), (1, 12000)))
def test_a_busy_card_gives_the_same_bits(batch, n, device):
    """Two inputs take turns, so that nothing left in memory can pass for the right value."""
    inputs = [dense(batch, n, device, seed) for seed in range(2)]
    expected = [factor_tiled(a) for a in inputs]
    assert all(cholesky.check(*pair).passed for pair in zip(inputs, expected, strict=True))
    for turn in range(10):
        assert torch.equal(factor_tiled(inputs[turn % 2]), expected[turn % 2])


@pytest.mark.parametrize(("batch", "n"), on_gpu((500, 257), (60, 1024), (1, 9217), (1, 16384)))
def test_extra_memory_is_at_most_five_quarters_of_the_input(batch, n, device):
    a = torch.eye(n, device=device).repeat(batch, 1, 1)
    factor_tiled(a)  # The library's own workspace is allocated once.
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    factor_tiled(a)
    assert torch.cuda.max_memory_allocated() - before <= 2.25 * a.nbytes
