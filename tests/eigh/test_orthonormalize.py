"""The orthogonality step, on orthogonal matrices rounded to fp16."""

import pytest
import torch
from eigh_matrices import on_gpu

from popkit.kernels.eigh.orthonormalize import orthonormalize


@pytest.mark.parametrize(
    ("batch", "m"),
    [
        (1, 256),
        (1, 288),
        (6, 352),
        (1, 384),
        (1, 480),
        (1, 512),
        (1, 576),
        *on_gpu((70, 416), (70, 512), (70, 544)),
    ],
)
def test_rows_become_orthonormal_and_hardly_move(batch, m, device):
    noise = torch.randn(batch, m, m, generator=torch.Generator().manual_seed(m))
    q = torch.linalg.qr(noise).Q.contiguous().to(device)
    rows = q.half()
    result = orthonormalize(rows, torch.empty_like(rows))
    assert result.dtype is torch.float32
    gram = result.double() @ result.double().mT
    assert gram.tril(-1).abs().max() < 5e-7
    assert (gram.diagonal(0, 1, 2) - 1).abs().max() < (1e-5 if m <= 544 else 8e-4)
    assert (result - q).norm(dim=2).max() < 5e-4
