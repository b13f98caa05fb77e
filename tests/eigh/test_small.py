"""eigh's one-launch solver, at the ends of each of its size classes."""

import pytest
import torch
from eigh_matrices import count_sms, hard_matrices

from popkit.kernels.eigh.small import is_small, solve_small
from popkit.reference import eigh


def assert_within_half(a, output):
    verdict = eigh.check(a, output)
    assert verdict.passed, verdict.message
    assert max(verdict.shares.values()) <= 0.5
    assert (output[1].diff() >= 0).all()


@pytest.mark.parametrize("n", [1, 2, 4, 5, 8, 9, 12, 16, 17, 32, 33, 42, 48, 64, 65, 68])
def test_every_family(device, n):
    a = torch.cat(
        [
            eigh.generate_input(1, n, cond, n, family, device=device)
            for family in eigh.FAMILIES
            for cond in ((0,) if family.startswith("lapack") else (0, 3, 8))
        ]
    )
    assert_within_half(a, solve_small(a))


@pytest.mark.parametrize("n", [3, 5, 8, 9, 21, 32, 35, 63, 67])
def test_structured_matrices(device, n):
    a = torch.stack(list(hard_matrices(n).values())).to(device)
    assert_within_half(a, solve_small(a))


@pytest.mark.parametrize("n", [33, 36, 37, 48, 65, 68])
def test_structured_matrices_in_a_batch_that_leaves_the_card_idle(device, n):
    for a in torch.stack(list(hard_matrices(n).values())).to(device).split(8):
        assert_within_half(a, solve_small(a))


def test_every_order(device):
    for n in filter(lambda n: is_small(600, n), range(1, 100)):
        a = eigh.generate_input(3, n, 1, n, "mixed", device=device)
        assert_within_half(a, solve_small(a))


@pytest.mark.parametrize("n", [17, 18, 19, 24, 32, 33, 34, 36, 42, 48, 49, 56, 68])
def test_a_batch_too_large_for_a_block_each(device, n):
    a = eigh.generate_input(9 * count_sms(device) + 1, n, 2, 7, "mixed", device=device)
    assert_within_half(a, solve_small(a))


@pytest.mark.parametrize("n", [3, 32, 50, 68])
def test_a_diagonal_matrix_is_exact_across_the_whole_range(device, n):
    entries = torch.logspace(-44, 38, n, dtype=torch.float64).float() * (-1) ** torch.arange(n)
    q, values = solve_small(torch.diag(entries)[None].to(device))
    expected, order = entries.sort()
    assert torch.equal(values[0].cpu(), expected)
    assert torch.equal(q[0].cpu(), torch.eye(n)[:, order])


@pytest.mark.parametrize("n", [4, 12, 18, 32, 68])
def test_gaps_either_side_of_the_switch_to_ql(device, n):
    spectra = torch.linspace(-1, 1, n).repeat(24, 1)
    spectra[:, 1::2] = spectra[:, ::2] + torch.logspace(-7, -3, 24)[:, None]
    q = torch.linalg.qr(torch.randn(24, n, n, generator=torch.Generator().manual_seed(n))).Q
    a = (q * spectra[:, None]) @ q.mT
    a = (a + a.mT).to(device)
    assert_within_half(a, solve_small(a))


@pytest.mark.parametrize("n", [5, 9, 11, 18, 23, 33, 36, 41, 47, 55, 66])
def test_matrices_that_share_a_block_do_not_affect_each_other(device, n):
    """The neighbours take the pass in double, QL or no method at all, behind the same barriers."""
    dense = eigh.generate_input(6 * count_sms(device) + 1, n, 1, n, device=device)
    hard = torch.stack([*hard_matrices(n).values(), torch.eye(n), torch.full((n, n), torch.nan)])
    mixed = dense.clone()
    mixed[1 : 2 * len(hard) : 2] = hard.to(device)
    alone, together = solve_small(dense), solve_small(mixed)
    assert all(torch.equal(x[::2], y[::2]) for x, y in zip(alone, together, strict=True))
    finite = slice(2 * len(hard) - 1)
    assert_within_half(mixed[finite], (together[0][finite], together[1][finite]))
