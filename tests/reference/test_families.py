"""The input families against figures taken from GPU MODE's own generators."""

import json
from pathlib import Path

import pytest
import torch

from popkit.reference import cholesky, draws, eigh
from popkit.task.errors import InputError
from popkit.task.spec import format_spec

PROBLEMS = {"eigh": eigh, "cholesky": cholesky}
CASES = json.loads((Path(__file__).parent / "fingerprints.json").read_bytes())["cases"]


def figures(a):
    a = a.double()
    k, i, j = torch.meshgrid(*(torch.arange(size).double() for size in a.shape), indexing="ij")
    return {
        "fro": a.square().sum().sqrt(),
        "trace": a.diagonal(dim1=1, dim2=2).sum(),
        "wsum": (a * torch.cos(1 + 0.7 * k + 1.3 * i + 2.1 * j + 0.37 * i * j)).sum(),
        "absmax": a.abs().max(),
        "first": a[0, 0, 0],
    }


def matrix(problem, case, n, cond=0):
    return problem.generate_input(1, n, cond, 7, case, device="cpu")[0].double()


@pytest.mark.parametrize("case", CASES, ids=lambda c: f"{c['problem']} {format_spec(c['spec'])}")
def test_fingerprint(case):
    a = PROBLEMS[case["problem"]].generate_input(**case["spec"], device="cpu")
    assert a.dtype == torch.float32 and a.is_contiguous() and torch.equal(a, a.mT)
    for name, value in figures(a).items():
        assert abs(value - case[name]) <= 5e-5 * case["fro"], name


@pytest.mark.parametrize("name", PROBLEMS)
def test_every_family_has_a_fingerprint(name):
    covered = {case["spec"]["case"] for case in CASES if case["problem"] == name}
    assert covered == set(PROBLEMS[name].FAMILIES)


# What the fingerprints are too coarse or too small to see.


def test_nearrank_keeps_its_tiny_eigenvalues():
    values = torch.linalg.eigvalsh(matrix(eigh, "nearrank", 64))
    assert values[15].item() == pytest.approx(1e-6, rel=0.1)


def test_clusters_have_their_widths():
    values = torch.linalg.eigvalsh(matrix(eigh, "clustered", 48))
    assert (values[-1] - 1).item() == pytest.approx(1e-5, rel=0.15)
    assert (values[0] + 1).item() == pytest.approx(-1e-5, rel=0.15)
    assert (values[16:32] - 1).abs().max() < 2e-6


def test_rowscale_is_damped():
    assert matrix(cholesky, "rowscale", 16, cond=12)[-1, -1].item() == pytest.approx(1e-6, rel=1e-3)


@pytest.mark.parametrize("spacing", ["even", "geometric", "clustered"])
def test_lapack_spectra_end_at_two_ulps(spacing):
    values = matrix(eigh, f"lapack_diag_{spacing}_spectrum", 20).diagonal().abs()
    assert values[0] == 1 and values[-1].item() == pytest.approx(2**-22, rel=1e-5)


@pytest.mark.parametrize(("n", "width"), [(40, 2), (128, 4), (1100, 32)])
def test_bandwidth(n, width):
    assert matrix(eigh, "band", n)[0].nonzero().max() == width


def test_repeated_has_at_most_sixteen_values():
    values = torch.linalg.eigvalsh(matrix(eigh, "repeated", 160))
    assert (values.diff() > 1e-3).sum() == 15


def test_lowrank_has_rank_at_most_64():
    assert (torch.linalg.eigvalsh(matrix(cholesky, "lowrank", 600)) > 0.01).sum() == 64


@pytest.mark.parametrize("problem", PROBLEMS.values())
@pytest.mark.parametrize(
    "change",
    [{"n": 0}, {"batch": "two"}, {"cond": -1}, {"case": "dence"}, {"seed": 2**64}],
    ids=str,
)
def test_illegal_specs_are_refused(problem, change):
    with pytest.raises(InputError, match=next(iter(change))):
        problem.generate_input(**{"batch": 1, "n": 4, "cond": 0, "seed": 1} | change)


@pytest.mark.gpu
def test_planting_side_by_side_changes_no_bit(monkeypatch):
    quick = eigh.generate_input(35, 260, 2, 1, "spectrum")
    monkeypatch.setattr(draws, "_LANES", 100)
    assert torch.equal(quick, eigh.generate_input(35, 260, 2, 1, "spectrum"))
