"""The refinement and its screen, on eigenvectors with a known error."""

import pytest
import torch

from popkit.kernels.eigh.refine import refine
from popkit.kernels.eigh.survey import settle, survey
from popkit.reference import eigh


def spoiled_solution(a, frame, m):
    """Eigenpairs, in the frame and with fp16 vectors, of a matrix 1e-3 away from each of `a`."""
    batch, n, _ = a.shape
    noise = eigh.generate_input(batch, n, 0, 5, device=a.device.type) * 1e-3 / n**0.5
    identity = torch.eye(n, device=a.device)
    framed = frame.scale[:, None, None] * (a - frame.shift[:, None, None] * identity)
    values, vectors = torch.linalg.eigh(framed + noise * framed.norm(dim=2).amax(1)[:, None, None])
    rows = a.new_zeros(batch, m, m, dtype=torch.float16)
    rows[:, :n, :n] = vectors.mT
    return values, rows


def solved(a, m, **options):
    n = a.shape[1]
    lower = a + torch.full_like(a, torch.nan).triu(1)
    frame = survey(lower, True)
    values, rows = spoiled_solution(a, frame, m)
    result = rows.float()
    passes = refine(lower, frame, values, rows, result, torch.empty_like(rows), **options)
    settle(lower, frame, values, result)
    return result[:, :n, :n].double().mT, values.double(), passes


def residual(a, q, values):
    return (a.double() @ q - q * values[:, None]).norm(dim=1).amax(1)


@pytest.mark.parametrize(("n", "m"), [(90, 96), (160, 160)])
def test_refinement_shrinks_the_residual_and_leaves_orthonormal_vectors(device, n, m):
    a = eigh.generate_input(2, n, 0, 1, device=device) * 1e20
    a[1] += 1e22 * torch.eye(n, device=device)
    plain, refined = solved(a, m, limit=1e30), solved(a, m, limit=20.0)
    assert not plain[2].any() and refined[2].all()
    q, values, _ = refined
    assert (q.mT @ q - torch.eye(n, device=device)).abs().max() < 2e-5
    assert (values.diff() >= 0).all()
    assert (residual(a, *refined[:2]) < residual(a, *plain[:2]) / 2).all()


def test_screen_picks_sparse_matrices_and_leaves_dense_and_diagonal_ones(device):
    n = 256
    path = torch.ones(n - 1, device=device).diag(1)
    dense = eigh.generate_input(1, n, 0, 2, device=device)[0]
    a = torch.stack([dense, path + path.T, dense.diag().diag()])
    assert (solved(a, n)[2] > 0).tolist() == [False, True, False]
