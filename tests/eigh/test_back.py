"""The back-transform, against float64."""

import pytest
import torch

from popkit.kernels.eigh.back import back_transform

gpu = pytest.mark.gpu


def draw(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def draw_reflectors(batch, n, m, dtype):
    """Reflectors that lean on their first entry, as a reduction's do; every seventh is skipped."""
    v = torch.zeros(batch, m, m)
    v[:, :n, :n] = torch.nn.functional.normalize(draw(batch, n, n, seed=n).triu(1), dim=2)
    v.diagonal(1, 1, 2)[:, : n - 1] += v.diagonal(1, 1, 2)[:, : n - 1].sign()
    v[:, 5::7] = 0
    return (0.7 * v).to(dtype)


def reflected(rows, v):
    v = v.double()
    squares = v.square().sum(2)
    inverse_factor = (v @ v.mT).triu(1) + torch.diag_embed(squares.where(squares > 0, 1) / 2)
    weights = torch.linalg.solve_triangular(inverse_factor, v @ rows.double().mT, upper=True)
    return rows.double() - weights.mT @ v


@pytest.mark.parametrize(
    ("batch", "n", "dtype"),
    [
        (20, 65, torch.float32),
        (2, 128, torch.float32),
        (1, 150, torch.float32),
        (1, 200, torch.float32),
        (40, 90, torch.float16),
        (1, 192, torch.float16),
        (1, 530, torch.float16),
        (1, 1030, torch.float16),
        pytest.param(70, 224, torch.float32, marks=gpu),
        pytest.param(70, 352, torch.float16, marks=gpu),
        pytest.param(40, 512, torch.float16, marks=gpu),
        pytest.param(10, 1024, torch.float16, marks=gpu),
        pytest.param(2, 2048, torch.float16, marks=gpu),
    ],
)
def test_back_transform_applies_every_reflector(device, batch, n, dtype):
    m = -(-n // 32) * 32
    v = draw_reflectors(batch, n, m, dtype).to(device)
    rows = torch.nn.functional.normalize(draw(batch, m, m, seed=1), dim=2).to(device, dtype)
    expected = reflected(rows, v)
    v += torch.full_like(v, torch.nan).tril()
    v[:, :, n:] = torch.nan
    back_transform(rows, v, n)
    error = (rows - expected).norm(dim=2).max()
    assert error < (5e-6 if dtype is torch.float32 else 1.5e-3)
