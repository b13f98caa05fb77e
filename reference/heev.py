"""The local `heev` problem: its inputs, reference kernel and gates."""

import torch

from popkit.reference.cost import Cost
from popkit.reference.draws import Draws
from popkit.reference.gates import Gates, Verdict, distance_from_orthonormal, norm1
from popkit.reference.spectral import (
    GATE_MULTIPLE,
    SPECTRA,
    Batch,
    Family,
    require_spec,
    widened,
    with_common_families,
)
from popkit.task.heev import input_t, output_t


def _dense(b: Batch) -> torch.Tensor:
    return b.decay(b.n)[:, None] * b.normal(b.n, b.n) * b.decay(b.n)


def _psd(b: Batch) -> torch.Tensor:
    factor = b.normal(b.n, b.n) * b.decay(b.n)
    return factor @ factor.mH / b.n


def _wilkinson(b: Batch) -> torch.Tensor:
    """Tridiagonal, with couplings of modulus 1: its large eigenvalues come in very close pairs."""
    couplings = b.normal(b.n, b.n).sgn().triu(1).tril(1)
    return b.embed((b.n - 1) * (b.ramp(b.n) - 0.5).abs()) + 2 * couplings


def _planted(spectrum: Family) -> Family:
    def family(b: Batch) -> torch.Tensor:
        q, signs = b.unitary(b.n), 2 * b.draws.integers(0, 2, b.size, b.n) - 1
        return q @ b.embed(spectrum(b) * signs) @ q.mH

    return family


# A family's matrices are made Hermitian afterwards.
FAMILIES = with_common_families(
    {
        "dense": _dense,
        "psd": _psd,
        "wilkinson": _wilkinson,
        "diagonal": lambda b: b.embed(b.shuffled(b.decay(b.n)) * b.normal(1, b.n).real[:, 0]),
        **{name: _planted(spectrum) for name, spectrum in SPECTRA.items()},
    }
)


def cost(
    batch: int, n: int, cond: int, seed: int, case: str = "dense", dtype: str = "complex64"
) -> Cost:
    """The least work of a case; refuses a spec that is not legal."""
    _, scalar = require_spec(FAMILIES, case, dtype, cond, batch=batch, n=n)
    size = batch * n * n * scalar.itemsize
    # Reduction to tridiagonal form and the back-transform.
    flops = batch * (4 / 3 + 2) * n**3 * (4 if scalar.is_complex else 1)
    return Cost(size, traffic_bytes=size * 3 // 2, flops=flops)


def generate_input(
    batch: int,
    n: int,
    cond: int,
    seed: int,
    case: str = "dense",
    dtype: str = "complex64",
    *,
    device: str | None = None,
) -> input_t:
    family, scalar = require_spec(FAMILIES, case, dtype, cond, batch=batch, n=n)
    a = family(Batch(Draws(seed, device), scalar, batch, n, n, cond))
    return ((a + a.mH) / 2).to(scalar).contiguous()


def ref_kernel(data: input_t) -> output_t:
    values, vectors = torch.linalg.eigh(data.to(widened(data.dtype)))
    return vectors.to(data.dtype), values.to(data.dtype.to_real())


def check(data: input_t, output: object) -> Verdict:
    """Gates at working precision, checked in double precision."""
    with Gates() as gates:
        batch, n, _ = data.shape
        first, second = gates.container(output, "Q", "L")
        q = gates.tensor("Q", first, (batch, n, n), data.dtype, data.device)
        values = gates.tensor("L", second, (batch, n), data.dtype.to_real(), data.device)
        gates.each("order", (values.diff() >= 0).all(-1), "L is not ascending")
        limit = GATE_MULTIPLE * n * torch.finfo(data.dtype).eps
        a, q = data.to(widened(data.dtype)), q.to(widened(data.dtype))
        gates.bound("eigen", norm1(a @ q - q * values.unsqueeze(-2)), limit * norm1(a))
        gates.bound("orthogonality", distance_from_orthonormal(q), limit)
    return gates.verdict
