"""The board's training validation: natural-gradient logistic regression, with our factor."""

import pytest
import torch
from cholesky_inputs import on_gpu
from torch.nn.functional import binary_cross_entropy_with_logits

from popkit.kernels.cholesky.entry import custom_kernel
from popkit.reference import cholesky
from popkit.reference.draws import Draws, sym

SAMPLES, LEARNING_RATE, RIDGE = 48, 0.15, 1e-5
DAMPINGS = [damping for damping in (3e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5) for _ in range(2)]
SHAPES = [(4096, 32), (1024, 64), (256, 128), (64, 256), (16, 512), (4, 1024), (2, 2048), (1, 4096)]


def make_problem(batch, n, device):
    """Features of very different sizes, mixed so that no scaling of rows and columns helps."""
    draws = Draws(n, device)
    features = draws.normal(batch, SAMPLES, n) * draws.powers(0, -2.5, n)
    features = features[..., draws.uniform(0, 1, n).argsort()] * draws.normal(n).sign()
    hadamard = features.new_ones(1, 1)
    while len(hadamard) < n:
        hadamard = torch.kron(features.new_tensor([[1, 1], [1, -1]]), hadamard)
    features = features @ hadamard / n**0.5
    return features, (features @ draws.normal(batch, n, 1) > 0).float()


def fall_in_loss(features, labels, factorise):
    batch, _, n = features.shape
    weights = features.new_zeros(batch, n, 1)

    def loss():
        penalty = RIDGE / 2 * weights.square().sum() / batch
        return binary_cross_entropy_with_logits(features @ weights, labels) + penalty

    start = loss()
    for damping in DAMPINGS:
        chances = (features @ weights).sigmoid()
        fisher = features.mT @ (chances * (1 - chances) * features) / SAMPLES
        fisher.diagonal(0, 1, 2).add_(damping + RIDGE)
        gradient = features.mT @ (chances - labels) / SAMPLES + RIDGE * weights
        factor = factorise(sym(fisher))
        halfway = torch.linalg.solve_triangular(factor, gradient, upper=False)
        weights -= LEARNING_RATE * torch.linalg.solve_triangular(factor.mT, halfway, upper=True)
    return start - loss()


def checked_factor(fisher):
    factor = custom_kernel(fisher)
    assert factor.isfinite().all()
    assert (factor.diagonal(0, 1, 2) > 0).all()
    assert not factor.triu(1).any()
    residual = torch.linalg.matrix_norm(factor @ factor.mT - fisher)
    assert (residual <= 5e-4 * torch.linalg.matrix_norm(fisher)).all()
    return factor


@pytest.mark.parametrize(("batch", "n"), [(4, 32), (2, 128), *on_gpu(*SHAPES)])
def test_training_goes_as_far_as_with_torch(batch, n, device, monkeypatch):
    problem = make_problem(batch, n, device)
    with_torch = fall_in_loss(*problem, cholesky.ref_kernel)
    assert with_torch > 0
    for name in ("cholesky", "cholesky_ex"):
        monkeypatch.delattr(torch.linalg, name)
    assert fall_in_loss(*problem, checked_factor) >= 0.95 * with_torch
