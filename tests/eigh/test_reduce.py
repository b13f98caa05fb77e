"""The reduction to tridiagonal form, by its identity H T H^T = scale (A - shift I).

The sizes reach every layout of the blocked kernel, and every hand-over between launches.
"""

import pytest
import torch
from eigh_matrices import count_sms, on_gpu, shuffled_path_laplacian

from popkit.kernels.eigh import reduce as stages
from popkit.kernels.eigh.reduce import tridiagonalize

# Backward error over the Frobenius norm. In fp16 it grows with the root of the number of panels.
PRECISE_ERROR = 1e-6


def fp16_error(n):
    return 2.5e-4 * (8 + n / 64) ** 0.5


def symmetric(batch, n, device, seed=0):
    x = torch.randn(batch, n, n, generator=torch.Generator().manual_seed(seed + n))
    return ((x + x.mT) / 16).to(device)


def reduce(a, precise, shift=0.0):
    scale = torch.ones(len(a), device=a.device)
    return tridiagonalize(a, scale, shift * scale, precise)


def backward_error(a, result):
    """Per matrix, on random probes, so that the cost is quadratic in n."""
    n = a.shape[1]
    d, e, v = (part.double().cpu() for part in result)
    a, d, e, v = a.double().cpu(), d[:, :n, None], e[:, : n - 1, None], v[:, : n - 1, :n].triu(1)
    v = torch.nn.functional.normalize(v, dim=2)
    z = torch.randn(len(a), n, 8, dtype=a.dtype, generator=torch.Generator().manual_seed(1))
    tz = d * z
    tz[:, 1:] += e * z[:, :-1]
    tz[:, :-1] += e * z[:, 1:]
    both = torch.cat([z, tz], 2)
    for j in reversed(range(n - 1)):
        both -= 2 * v[:, j, :, None] * (v[:, j, None] @ both)
    hz, htz = both.chunk(2, 2)
    return (a @ hz - htz).norm(dim=(1, 2)) / (a @ hz).norm(dim=(1, 2))


@pytest.mark.parametrize("n", [33, 64, 65, 127, 129, 192, 193, 224])
def test_unblocked(n, device):
    a = symmetric(2, n, device)
    assert backward_error(a, reduce(a, True)).max() < PRECISE_ERROR


@pytest.mark.parametrize("n", [40, 128, 129, 257, 384, 385, 497, 513, 705, 1025, 1400, 2065])
def test_blocked(n, device):
    a = symmetric(1, n, device)
    assert backward_error(a, reduce(a, False)).max() < fp16_error(n)


def hand_over_at(monkeypatch, far_left, spread_left):
    """Brings the kernels for large matrices to sizes that the emulator's few SMs can hold."""
    plan = stages._plan_stretches
    sizes = {"far_left": far_left, "spread_left": spread_left}
    monkeypatch.setattr(stages, "_plan_stretches", lambda *shape: plan(*shape)._replace(**sizes))


@pytest.mark.parametrize("n", [385, 416, 470])
def test_spread(n, device, monkeypatch):
    hand_over_at(monkeypatch, 32, 24)
    a = symmetric(1, n, device)
    assert backward_error(a, reduce(a, False)).max() < fp16_error(n)


@pytest.mark.parametrize(("n", "far_left"), [(385, 24), (430, 24), (520, 28)])
def test_far(n, far_left, device, monkeypatch):
    hand_over_at(monkeypatch, far_left, 24)
    a = symmetric(1, n, device)
    assert backward_error(a, reduce(a, False)).max() < fp16_error(n)


def test_far_takes_one_matrix_after_another_and_skips_one_with_no_scale(device, monkeypatch):
    hand_over_at(monkeypatch, 32, 32)
    a = symmetric(3, 530, device)
    a[1] = torch.nan
    scale = torch.tensor([1.0, 0.0, 1.0], device=device)
    d, e, reflectors = tridiagonalize(a, scale, torch.zeros_like(scale), False)
    assert not d[1].any()
    assert backward_error(a[::2], (d[::2], e[::2], reflectors[::2])).max() < fp16_error(530)


def test_clusters_keep_their_accuracy_where_the_norm_is_far_below_n(device, monkeypatch):
    hand_over_at(monkeypatch, 32, 32)
    a = shuffled_path_laplacian(530)[None].to(device) / 256
    assert backward_error(a, reduce(a, False)).max() < fp16_error(530)


@pytest.mark.parametrize(
    ("batch", "n"), on_gpu((2, 1409), (3, 1409), (2, 2100), (9, 2400), (1, 4096), (2, 4200))
)
def test_spread_in_several_launches(batch, n, device):
    a = symmetric(batch, n, device)
    assert backward_error(a, reduce(a, False)).max() < fp16_error(n)


@pytest.mark.gpu
def test_far_keeps_a_large_diagonal_from_drifting(device):
    """A model of the arithmetic gives 4e-3, and about 7e-3 with the diagonal in fp16."""
    a = shuffled_path_laplacian(12288)[None].to(device) / 16
    assert backward_error(a, reduce(a, False)).max() < 5.5e-3


@pytest.mark.gpu
def test_spread_skips_a_matrix_with_no_scale(device):
    a = symmetric(2, 1500, device)
    a[0] = torch.nan
    scale = torch.tensor([0.0, 1.0], device=device)
    d, e, reflectors = tridiagonalize(a, scale, torch.zeros_like(scale), False)
    assert not d[0].any()
    assert backward_error(a[1:], (d[1:], e[1:], reflectors[1:])).max() < fp16_error(1500)


@pytest.mark.parametrize("n", [400, 512, 530, 720])
def test_blocked_with_no_room_for_wide_clusters(n, device):
    a = symmetric(count_sms(device) // 8, n, device)
    assert backward_error(a, reduce(a, False)).max() < fp16_error(n)


@pytest.mark.parametrize("precise", [True, False])
def test_more_matrices_than_fit_on_the_card(precise, device):
    a = symmetric(2 * count_sms(device) + 1, 150, device)
    limit = PRECISE_ERROR if precise else fp16_error(150)
    assert backward_error(a, reduce(a, precise)).max() < limit


@pytest.mark.parametrize(("n", "precise"), [(70, True), (71, False), (200, False)])
def test_reads_only_the_lower_triangle(n, precise, device):
    a = symmetric(1, n, device)
    spoiled = a.tril() + torch.full_like(a, torch.nan).triu(1)
    for clean, other in zip(reduce(a, precise)[:2], reduce(spoiled, precise), strict=False):
        assert torch.equal(clean, other)


def test_shift_is_taken_off_before_rounding(device):
    n = 100
    noise = symmetric(1, n, device)
    a = noise + 1000 * torch.eye(n, device=device)
    exact = a.double() - 1000 * torch.eye(n, device=device)
    assert backward_error(exact, reduce(a, False, shift=1000.0)).max() < fp16_error(n)


@pytest.mark.parametrize("precise", [True, False])
@pytest.mark.parametrize("kind", ["ones", "rank one", "graded", "block diagonal"])
def test_columns_that_vanish_or_are_huge(kind, precise, device):
    n = 150
    a = symmetric(1, n, device)
    grades = torch.logspace(0, -20, n, device=device)
    block = torch.arange(n, device=device) // 17
    a = {
        "ones": torch.full_like(a, 0.999),
        "rank one": a[:, :, :1] * a[:, :1, :] * 4,
        "graded": a * grades * grades[:, None],
        "block diagonal": a * (block == block[:, None]),
    }[kind]
    limit = 2 * (PRECISE_ERROR if precise else fp16_error(n))
    assert backward_error(a, reduce(a, precise)).max() < limit


def test_a_tridiagonal_matrix_is_left_as_it_is(device):
    n = 90
    a = symmetric(1, n, device).tril(1).triu(-1)
    d, e, reflectors = reduce(a, True)
    assert torch.equal(d[0, :n], a[0].diag())
    assert torch.equal(e[0, : n - 1], a[0].diag(-1))
    assert not reflectors[0, : n - 1, :n].triu(1).any()


@pytest.mark.parametrize("precise", [True, False])
def test_a_matrix_with_no_scale_is_skipped(precise, device):
    a = symmetric(3, 80, device)
    a[1] = torch.nan
    scale = torch.tensor([1.0, 0.0, 1.0], device=device)
    d, e, reflectors = tridiagonalize(a, scale, torch.zeros_like(scale), precise)
    assert not d[1].any()
    assert not e[1].any()
    assert backward_error(a[::2], (d[::2], e[::2], reflectors[::2])).max() < fp16_error(80)


@pytest.mark.parametrize("n", [500, 600])
def test_matrices_take_turns_where_a_wave_would_be_nearly_empty(n, device):
    a = symmetric(count_sms(device) // (1 if n <= 512 else 4) + 1, n, device)
    assert backward_error(a, reduce(a, False)).max() < fp16_error(n)
