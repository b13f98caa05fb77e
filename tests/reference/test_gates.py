"""The checkers' limits, from both sides."""

import pytest
import torch

from popkit.reference import cholesky, eigh
from popkit.reference.gates import EPSILON

N = 16
UNIT = N * EPSILON
IDENTITY = torch.eye(N)[None]


@pytest.mark.parametrize(
    ("problem", "case"), [(p, case) for p in (eigh, cholesky) for case in p.FAMILIES]
)
@pytest.mark.parametrize("n", [1, 33])
def test_the_reference_passes(problem, case, n):
    a = problem.generate_input(3, n, 2, 11, case, device="cpu")
    verdict = problem.check(a, problem.ref_kernel(a))
    assert verdict.passed and max(verdict.shares.values()) < 0.2


def eigh_verdict(gate, share):
    q, values = IDENTITY.clone(), torch.ones(1, N)
    if gate == "order":
        values[0, 0] += share * 100 * UNIT
    elif gate == "eigen":
        values[0, -1] += share * 200 * UNIT
    else:
        q[0, 0, 1] = share * 100 * UNIT
    return eigh.check(IDENTITY, (q, values))


def cholesky_verdict(gate, share):
    factor = IDENTITY.clone()
    if gate == "triangularity":
        factor[0, 0, 1] = share * 8 * UNIT
    else:
        factor[0, 1, 0] = share * 20 * UNIT
    return cholesky.check(IDENTITY, factor)


@pytest.mark.parametrize("share", [0.98, 1.02])
@pytest.mark.parametrize(
    ("verdict_of", "gate"),
    [(eigh_verdict, gate) for gate in ("order", "eigen", "orthogonality")]
    + [(cholesky_verdict, gate) for gate in ("triangularity", "reconstruction")],
)
def test_each_limit(verdict_of, gate, share):
    verdict = verdict_of(gate, share)
    assert verdict.shares[gate] == pytest.approx(share, rel=0.005)
    assert verdict.gate == (gate if share > 1 else None)


def test_the_limit_of_eigh_reconstruction():
    assert eigh_verdict("eigen", 0.5).shares["reconstruction"] == pytest.approx(0.25, rel=0.005)


def test_a_zero_matrix_needs_exact_zeros_and_the_bad_matrix_is_named():
    a, q, values = torch.zeros(3, N, N), IDENTITY.expand(3, N, N), torch.zeros(3, N)
    assert eigh.check(a, (q, values)).passed
    values[2, -1] = 1e-40
    verdict = eigh.check(a, (q, values))
    assert verdict.gate == "eigen" and verdict.message.startswith("matrix 2:")


def test_a_result_on_another_device_fails():
    assert "device meta" in cholesky.check(IDENTITY, IDENTITY.to("meta")).message


@pytest.mark.parametrize("upper", [0.0, 1e-7])
def test_panels_give_the_whole_residual(monkeypatch, upper):
    a = cholesky.generate_input(2, 37, 2, 1, device="cpu")
    noise = torch.rand(a.shape, generator=torch.Generator().manual_seed(0))
    factor = cholesky.ref_kernel(a) + 1e-3 * noise.tril() + upper * noise.triu(1)
    residual = (factor @ factor.mT - a).abs().sum(1).amax(1)
    expected = (residual / (20 * 37 * EPSILON * a.abs().sum(1).amax(1))).max().item()
    monkeypatch.setattr(cholesky, "_PANEL", 8)
    assert cholesky.check(a, factor).shares["reconstruction"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.gpu
def test_the_cholesky_gate_ignores_a_submissions_tf32(monkeypatch):
    a = cholesky.generate_input(4, 128, 2, 1)
    factor = cholesky.ref_kernel(a)
    exact = cholesky.check(a, factor)
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    assert cholesky.check(a, factor) == exact and torch.backends.cuda.matmul.allow_tf32
