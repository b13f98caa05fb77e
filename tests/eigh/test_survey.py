"""The scale of each matrix, and the answers for those that the pipeline skips."""

import pytest
import torch

from popkit.kernels.eigh.survey import settle, survey


@pytest.mark.parametrize("n", [5, 8])
def test_survey_sees_each_entry_of_the_lower_triangle_and_no_other(device, n):
    a = torch.full((n * n, n, n), 2.0**-10)
    a.view(n * n, n * n).fill_diagonal_(-3.0)
    lower = torch.ones(n, n).tril().flatten().bool()
    assert torch.equal(survey(a.to(device), False).scale.cpu(), torch.where(lower, 0.25, 2.0**9))


@pytest.mark.parametrize("n", [67, 200])
def test_scale_brings_the_largest_magnitude_below_one(device, n):
    sizes = torch.tensor([1.0, 0.99, 3.4e38, 1e30, 1e-30, 2.0**-128])
    a = torch.zeros(len(sizes), n, n)
    a[:, n - 1, n - 2] = -sizes
    scale = survey(a.to(device), False).scale.cpu()
    assert (scale.double().frexp().mantissa == 0.5).all()
    assert ((scale * sizes >= 0.5) & (scale * sizes < 1)).all()


def test_scale_of_the_smallest_float_is_finite(device):
    a = torch.full((1, 4, 4), 2.0**-149, device=device)
    assert survey(a, False).scale.item() == 2.0**127


def test_survey_reads_a_matrix_at_any_alignment(device):
    a = torch.full((65,), 3.0, device=device)[1:].view(1, 8, 8)
    assert survey(a, False).scale.item() == 0.25


def test_only_a_dominant_constant_diagonal_is_shifted_away(device):
    diagonals = torch.tensor([[-99.0, -100, -101], [99, -100, 101], [50, 100, 150], [2, 2, 2]])
    a = (torch.diag_embed(diagonals) + torch.ones(3, 3).tril(-1) * 0.75).to(device)
    frame = survey(a, True)
    assert frame.shift.tolist() == [-100, 0, 0, 0]
    assert frame.scale.tolist() == [2.0**-1, 2.0**-7, 2.0**-8, 2.0**-2]
    assert not survey(a, False).shift.any()

    values = a.new_ones(4, 3)
    settle(a, frame, values, a.new_empty(4, 32, 32))
    assert values[:, 0].tolist() == [-98, 128, 256, 4]


def test_settle_unscales_sorts_and_marks(device):
    n, m = 300, 320
    diagonal = torch.randint(-40, 40, (n,), generator=torch.Generator().manual_seed(0)).float()
    a = diagonal.diag().repeat(4, 1, 1)
    a[0, 7, 3], a[1, 3, 7], a[2, 299, 0], a[3, 9, 9] = 100, torch.nan, torch.nan, -torch.inf
    a = a.to(device)
    frame = survey(a, True)
    assert frame.scale.tolist() == [2.0**-7, 0, 0, 0]

    values, rows = a.new_ones(4, n), a.new_full((4, m, m), 5.0)
    settle(a, frame, values, rows)
    values, rows = values.cpu(), rows[:, :n, :n].cpu()
    ordered = diagonal.sort(stable=True)
    assert (values[0] == 128).all() and (rows[0] == 5).all()
    assert torch.equal(values[1], ordered.values)
    assert torch.equal(rows[1], torch.eye(n)[ordered.indices])
    assert values[2:].isnan().all() and rows[2:].isnan().all()


@pytest.mark.parametrize("size", [1e-37, 1.0, 1e37])
def test_norm_is_a_close_lower_bound(device, size):
    a = torch.rand(1, 200, 200, generator=torch.Generator().manual_seed(0)).tril().to(device) * size
    frame = survey(a, True)
    exact = (a + a.tril(-1).mT).double().sum(1).max() * frame.scale.double()
    assert 0.8 * exact < frame.norm <= exact * (1 + 1e-6)
