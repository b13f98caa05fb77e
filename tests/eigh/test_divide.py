"""The tridiagonal solver as a whole: T Q = Q L and orthogonality, on hard spectra."""

import math

import pytest
import torch

from popkit.kernels.eigh import divide
from popkit.kernels.eigh.divide import solve_tridiagonal


def hard_matrices(n):
    """Diagonals and off-diagonals, by name."""
    torch.manual_seed(n)
    i, ones = torch.arange(n).float(), torch.ones(n)
    grades = torch.logspace(0, -12, n)
    return {
        "random": (torch.randn(n), torch.randn(n)),
        "toeplitz": (2 * ones, -ones),
        "clement": (0 * ones, ((i + 1) * (n - 1 - i)).sqrt() / n),
        "wilkinson": ((i - (n - 1) / 2).abs(), ones),
        "glued": ((i % 21 - 10).abs(), torch.where(i % 21 == 20, 1e-4, 1.0)),
        "graded": (grades, grades * torch.randn(n)),
        "clustered": (ones, 1e-4 * torch.randn(n)),
        "repeated": (0 * ones, torch.where(i % 2 == 1, 1.0, 1e-3 * torch.rand(n))),
        "split": (torch.randn(n).round(), torch.randn(n).round()),
        "identity": (ones, 0 * ones),
        "zero": (0 * ones, 0 * ones),
    }


def padded_batch(n, names, device):
    matrices = hard_matrices(n)
    d, e = torch.zeros(2, len(names), n + -n % 32)
    for k, name in enumerate(names):
        d[k, :n], e[k, : n - 1] = matrices[name][0], matrices[name][1][:-1]
    return d.to(device), e.to(device)


def assert_solved(n, names, precise, device):
    d, e = padded_batch(n, names, device)
    values, vectors = solve_tridiagonal(d, e, n, precise)
    assert vectors.dtype == (torch.float32 if precise else torch.float16)
    assert not vectors[:, n:].any()
    assert not vectors[:, :, n:].any()
    assert (values.diff() >= 0).all()

    q, d, e = vectors[:, :n, :n].double(), d[:, None, :n], e[:, None, :n]
    residuals = q * d - q * values[..., None] + (q * e).roll(1, 2) + q.roll(-1, 2) * e
    skews = q @ q.mT - torch.eye(n, device=device)
    # In fp16 each level of the tree rounds twice, and the errors add in quadrature.
    limit = 3e-5 if precise else 2**-10 * math.sqrt(2 * math.ceil(math.log2(n / 16)))
    for name, residual, skew, spectrum in zip(names, residuals, skews, values, strict=True):
        assert residual.norm(dim=1).max() <= limit * spectrum.abs().max(), name
        assert skew.norm(dim=1).max() <= limit, name


ALL = list(hard_matrices(2))


# 33 has a leaf of one row; 65 and 150 have nodes with a lone leaf; 128 is a full tree.
@pytest.mark.parametrize("n", [33, 65, 128, 150])
@pytest.mark.parametrize("precise", [False, True])
def test_hard_spectra(device, n, precise):
    assert_solved(n, ALL, precise, device)


@pytest.mark.parametrize(("n", "precise"), [(290, True), (545, False)])
def test_nodes_shared_by_clusters_and_bands(device, n, precise):
    assert_solved(n, ["clement", "repeated"], precise, device)


def test_lists_in_global_memory_give_the_same_bits(device, monkeypatch):
    d, e = padded_batch(545, ["clement", "repeated"], device)
    near = solve_tridiagonal(d, e, 545, False)
    monkeypatch.setattr(divide, "_NEAR_ROWS", 256)
    assert all(map(torch.equal, near, solve_tridiagonal(d, e, 545, False)))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("n", "copies"), [(512, 40), (1000, 6), (2049, 1), (4096, 1), (4097, 1), (8200, 1)]
)
def test_large_matrices_and_batches(device, n, copies):
    assert_solved(n, ALL * copies, False, device)


def test_bits_repeat_and_do_not_depend_on_the_batch(device):
    d, e = padded_batch(70, ["random", "glued", "random"], device)
    together, alone = solve_tridiagonal(d, e, 70, False), solve_tridiagonal(d[:1], e[:1], 70, False)
    for many, one in zip(together, alone, strict=True):
        assert torch.equal(many[0], one[0])
        assert torch.equal(many[2], one[0])
