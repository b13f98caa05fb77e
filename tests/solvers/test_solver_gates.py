"""The heev and svd problems: their references pass, and each gate stops a wrong answer."""

import pytest
import torch

from popkit.reference import heev, svd
from popkit.reference.spectral import DTYPES
from popkit.task.errors import InputError


@pytest.mark.parametrize("problem", [heev, svd])
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_the_reference_passes_every_family(problem, dtype):
    for family in problem.FAMILIES:
        a = problem.generate_input(3, 9, 2, 5, family, dtype, device="cpu")
        assert a.dtype == DTYPES[dtype]
        assert torch.equal(a, problem.generate_input(3, 9, 2, 5, family, dtype, device="cpu"))
        assert problem.check(a, problem.ref_kernel(a)).passed, family


def test_heev_inputs_are_exactly_hermitian():
    for family in heev.FAMILIES:
        a = heev.generate_input(2, 6, 1, 5, family, device="cpu")
        assert torch.equal(a, a.mH), family


@pytest.mark.parametrize(
    ("gate", "spoil"),
    [
        ("container", lambda q, values: [q, values]),
        ("Q", lambda q, values: (q.real, values)),
        ("L", lambda q, values: (q, values.double())),
        ("order", lambda q, values: (q.flip(-1), values.flip(-1))),
        ("eigen", lambda q, values: (q.conj(), values)),
        ("eigen", lambda q, values: (q, values * 1.0001)),
        ("orthogonality", lambda q, values: (q * 1.0001, values)),
    ],
)
def test_heev_gates(gate, spoil):
    a = heev.generate_input(2, 6, 0, 1, device="cpu")
    assert heev.check(a, spoil(*heev.ref_kernel(a))).gate == gate


@pytest.mark.parametrize(
    ("gate", "spoil"),
    [
        ("container", lambda u, s, vh: (u, s)),
        ("U", lambda u, s, vh: (u.mT, s, vh)),
        ("S", lambda u, s, vh: (u, s / 0, vh)),
        ("Vh", lambda u, s, vh: (u, s, vh.double())),
        ("order", lambda u, s, vh: (u.flip(-1), s.flip(-1), vh.flip(-2))),
        ("left", lambda u, s, vh: (u * 2, s / 2, vh)),
        ("right", lambda u, s, vh: (u, s / 2, vh * 2)),
        ("reconstruction", lambda u, s, vh: (u, s * 1.001, vh)),
        # The smallest value is off by 1%, which is nothing beside the norm.
        ("columns", lambda u, s, vh: (u, s * torch.tensor([1, 1, 1, 1, 1.01]), vh)),
    ],
)
def test_svd_gates(gate, spoil):
    a = svd.generate_input(2, 5, 6, 1, "graded", m=7, device="cpu")
    assert svd.check(a, spoil(*svd.ref_kernel(a))).gate == gate


@pytest.mark.parametrize("problem", [heev, svd])
@pytest.mark.parametrize("change", [{"dtype": "half"}, {"case": "tall"}, {"n": 0}, {"cond": -1}])
def test_a_bad_spec_is_refused(problem, change):
    with pytest.raises(InputError, match=next(iter(change))):
        problem.cost(**{"batch": 1, "n": 2, "cond": 0, "seed": 0} | change)
