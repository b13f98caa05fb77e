"""The heev kernel: accuracy in every dtype and size class, and the options of its own."""

import pytest
import torch

from popkit.kernels.heev.entry import Status, custom_kernel, heev
from popkit.reference import heev as reference
from popkit.reference.spectral import DTYPES


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [1, 2, 4, 7, 9, 16, 18, 32, 35, 64])
def test_every_family_is_within_half_of_each_gate(device, n, dtype):
    a = torch.cat(
        [
            reference.generate_input(1, n, cond, n, family, dtype, device=device)
            for family in reference.FAMILIES
            for cond in ((0, 8) if n <= 32 else (3,))
        ]
    )
    verdict = reference.check(a, custom_kernel(a))
    assert verdict.passed, verdict.message
    assert max(verdict.shares.values()) <= 0.5


@pytest.mark.filterwarnings("ignore:matrices larger")
@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("n", [3, 20, 40, 66])
def test_only_one_triangle_and_the_real_diagonal_are_read(device, n, upper):
    a = reference.generate_input(2, n, 0, 1, device=device)
    unread = torch.ones(n, n, dtype=torch.bool, device=device).triu(1)
    spoiled = a.masked_fill(unread.T if upper else unread, torch.nan)
    spoiled.diagonal(dim1=1, dim2=2).imag.fill_(torch.inf)
    result, clean = heev(spoiled, upper=upper), heev(a)
    assert not result.status.any()
    assert torch.equal(result.values, clean.values)
    assert torch.equal(result.vectors, clean.vectors)


def test_eigenvalues_of_a_known_matrix(device):
    """The second-difference matrix keeps its spectrum when its couplings turn by any phase."""
    n = 23
    couplings = torch.polar(torch.ones(n - 1), torch.arange(n - 1.0)).to(torch.complex128).sgn()
    a = (2 * torch.eye(n) + torch.diag(couplings, -1)).to(device)
    expected = 2 - 2 * torch.cos(torch.arange(1.0, n + 1).double() * torch.pi / (n + 1))
    torch.testing.assert_close(heev(a).values.cpu(), expected, rtol=0, atol=1e-14)


def test_a_matrix_that_reaches_the_limit_keeps_a_unitary_basis(device):
    a = reference.generate_input(2, 12, 0, 1, device=device)
    result = heev(a, max_iterations=1)
    assert (result.status == Status.LIMIT_REACHED).all()
    assert reference.distance_from_orthonormal(result.vectors).max() < 1e-4


@pytest.mark.parametrize("n", [3, 8, 13, 29, 64])
@pytest.mark.parametrize(
    ("dtype", "case", "least", "most"),
    [
        ("float32", "dense", 8, 23),
        ("complex64", "repeated", 21, 52),
        ("complex128", "dense", 20, 52),
        ("float64", "rankone", 0, 5),
    ],
)
def test_each_method_takes_the_matrices_meant_for_it(device, n, dtype, case, least, most):
    """A later method hides the failure of an earlier one, so only the count can show it."""
    a = reference.generate_input(2, n, 0, 1, case, dtype, device=device)
    iterations = heev(a).iterations
    assert least <= iterations.min() <= iterations.max() <= most
