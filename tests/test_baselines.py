"""The vendor-library entries that `bench --baseline` times."""

import pytest
import torch

from popkit.kernels.baselines import cholesky, cusolver, eigh
from popkit.reference import cholesky as cholesky_problem
from popkit.reference import eigh as eigh_problem


def test_cholesky(device):
    a = cholesky_problem.generate_input(3, 33, 2, 1, device=device)
    assert cholesky_problem.check(a, cholesky.custom_kernel(a)).passed


@pytest.mark.gpu
@pytest.mark.parametrize("n", [1, 32, 177])
def test_eigh_twice_in_one_workspace(n):
    inputs = [eigh_problem.generate_input(3, n, 1, seed) for seed in (1, 2)]
    results = [eigh.custom_kernel(a) for a in inputs]
    assert all(eigh_problem.check(*pair).passed for pair in zip(inputs, results, strict=True))


def test_a_matrix_that_was_not_solved_is_reported():
    with pytest.raises(RuntimeError, match="matrix 1: info is 5"):
        cusolver.require_solved("syev", torch.tensor([0, 5, 0]))
