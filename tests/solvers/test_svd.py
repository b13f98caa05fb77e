"""The svd kernel: accuracy in every dtype and size class, full bases and graded matrices."""

import pytest
import torch

from popkit.kernels.svd.entry import custom_kernel, svd
from popkit.reference import svd as reference
from popkit.reference.gates import distance_from_orthonormal
from popkit.reference.spectral import DTYPES

SHAPES = [(1, 1), (1, 4), (3, 3), (8, 5), (7, 8), (16, 9), (8, 32), (17, 17), (64, 3), (15, 33)]


def assert_within_half(a, output):
    verdict = reference.check(a, output)
    assert verdict.passed, verdict.message
    assert max(verdict.shares.values()) <= 0.5


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("m", "n"), SHAPES)
def test_every_family_is_within_half_of_each_gate(device, m, n, dtype):
    a = torch.cat(
        [
            reference.generate_input(1, n, 6 * (index % 2), m, family, dtype, m, device=device)
            for index, family in enumerate(reference.FAMILIES, m)
        ]
    )
    assert_within_half(a, custom_kernel(a))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("n", "family"), [(32, "sparse"), (33, "duplicates"), (64, "graded")])
def test_the_largest_size_classes(device, n, family, dtype):
    a = reference.generate_input(1, n, 0, n, family, dtype, device=device)
    assert_within_half(a, custom_kernel(a))


@pytest.mark.filterwarnings("ignore:matrices larger")
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(("m", "n"), [(4, 1), (3, 7), (16, 16), (30, 6), (10, 64), (66, 3)])
def test_full_factors_are_unitary_whatever_the_rank(device, m, n, dtype):
    families = ("dense", "zero", "duplicates", "sparse", "rankone")
    a = torch.cat(
        [reference.generate_input(1, n, 0, 3, f, dtype, m, device=device) for f in families]
    )
    u, values, vh, _, _ = svd(a, full_matrices=True)
    assert (u.shape[1:], vh.shape[1:]) == ((m, m), (n, n))
    for factor in (u, vh):
        assert distance_from_orthonormal(factor).max() <= 8 * max(m, n) * torch.finfo(a.dtype).eps
    k = min(m, n)
    torch.testing.assert_close((u[..., :k] * values[:, None]) @ vh[:, :k], a)


@pytest.mark.parametrize("values_only", [False, True])
@pytest.mark.parametrize(
    ("m", "n", "dtype", "span"),
    [
        (6, 6, torch.float32, 30),
        (40, 20, torch.complex64, 30),
        (12, 9, torch.float64, 300),
        (5, 8, torch.float32, 15),
    ],
)
def test_graded_columns_keep_every_value_to_relative_accuracy(
    device, m, n, dtype, span, values_only
):
    """Columns from 10^span down to 10^-span, shuffled.

    With such steep grading the singular values are the diagonal of the sorted matrix's R factor,
    to within the square of the ratio between neighbouring columns.
    """
    generator = torch.Generator().manual_seed(m)
    b = torch.randn(m, n, dtype=dtype, generator=generator)
    scales = torch.logspace(span, -span, n, dtype=torch.float64).log2().round().exp2()
    order = torch.randperm(n, generator=generator)
    a = (b * scales.to(dtype.to_real()))[:, order]
    r = torch.linalg.qr(b.to(torch.complex128)).R.diagonal().abs()
    values = svd(a.to(device), values_only=values_only).values.cpu().double()
    torch.testing.assert_close(
        values, r * scales[: len(r)], rtol=200 * torch.finfo(dtype).eps, atol=0
    )


def test_the_identity_is_its_own_decomposition(device):
    identity = torch.eye(7, device=device)
    u, values, vh, _, iterations = svd(identity)
    assert torch.equal(u, identity)
    assert torch.equal(vh, identity)
    assert torch.equal(values, identity.diagonal())
    assert iterations == 1


def test_an_empty_matrix_has_identities_for_full_factors(device):
    u, values, vh, _, _ = svd(torch.empty(2, 3, 0, device=device), full_matrices=True)
    assert torch.equal(u, torch.eye(3, device=device).expand(2, 3, 3))
    assert (values.shape, vh.shape) == ((2, 0), (2, 0, 0))
