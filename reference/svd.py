"""The local `svd` problem: its inputs, reference kernel and gates."""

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
from popkit.task.svd import input_t, output_t


def _graded(b: Batch) -> torch.Tensor:
    return b.normal(b.m, b.n) * b.shuffled(b.decay(b.n, least_cond=4)).unsqueeze(1)


def _row_graded(b: Batch) -> torch.Tensor:
    return b.normal(b.m, b.n) * b.shuffled(b.decay(b.m, least_cond=4)).unsqueeze(2)


def _sparse(b: Batch) -> torch.Tensor:
    """Mostly zeros, so that whole rows and columns vanish and the rank is exactly deficient."""
    return b.normal(b.m, b.n) * (b.draws.uniform(0, b.k, b.size, b.m, b.n) < 1.5)


def _duplicates(b: Batch) -> torch.Tensor:
    """Columns drawn with replacement."""
    chosen = b.draws.integers(0, b.n, b.size, 1, b.n)
    return b.normal(b.m, b.n).gather(2, chosen.expand(-1, b.m, -1))


def _planted(spectrum: Family) -> Family:
    return lambda b: b.unitary(b.m) @ b.embed(spectrum(b)) @ b.unitary(b.n)


FAMILIES = with_common_families(
    {
        "dense": lambda b: b.normal(b.m, b.n) * b.decay(b.n),
        "graded": _graded,
        "rowgraded": _row_graded,
        "sparse": _sparse,
        "duplicates": _duplicates,
        "diagonal": lambda b: b.embed(b.shuffled(b.decay(b.k)) * b.normal(1, b.k)[:, 0]),
        **{name: _planted(spectrum) for name, spectrum in SPECTRA.items()},
    }
)


def cost(
    batch: int,
    n: int,
    cond: int,
    seed: int,
    case: str = "dense",
    dtype: str = "float32",
    m: int | None = None,
) -> Cost:
    """The least work of a case; refuses a spec that is not legal."""
    m = n if m is None else m
    _, scalar = require_spec(FAMILIES, case, dtype, cond, batch=batch, n=n, m=m)
    k, long = sorted((m, n))
    size = batch * m * n * scalar.itemsize
    output = batch * k * ((m + n) * scalar.itemsize + scalar.to_real().itemsize)
    # Reduction to bidiagonal form and the two back-transforms.
    flops = batch * (8 * long - 4 / 3 * k) * k**2 * (4 if scalar.is_complex else 1)
    return Cost(size, traffic_bytes=size + output, flops=flops, peak_factor=12 + 6 * long / k)


def generate_input(
    batch: int,
    n: int,
    cond: int,
    seed: int,
    case: str = "dense",
    dtype: str = "float32",
    m: int | None = None,
    *,
    device: str | None = None,
) -> input_t:
    m = n if m is None else m
    family, scalar = require_spec(FAMILIES, case, dtype, cond, batch=batch, n=n, m=m)
    return family(Batch(Draws(seed, device), scalar, batch, m, n, cond)).to(scalar).contiguous()


def ref_kernel(data: input_t) -> output_t:
    u, values, vh = torch.linalg.svd(data.to(widened(data.dtype)), full_matrices=False)
    return u.to(data.dtype), values.to(data.dtype.to_real()), vh.to(data.dtype)


def check(data: input_t, output: object) -> Verdict:
    """Gates at working precision, checked in double precision."""
    with Gates() as gates:
        batch, m, n = data.shape
        k = min(m, n)
        first, second, third = gates.container(output, "U", "S", "Vh")
        u = gates.tensor("U", first, (batch, m, k), data.dtype, data.device)
        values = gates.tensor("S", second, (batch, k), data.dtype.to_real(), data.device)
        vh = gates.tensor("Vh", third, (batch, k, n), data.dtype, data.device)
        in_order = (values.diff() <= 0).all(-1) & (values[:, -1] >= 0)
        gates.each("order", in_order, "S is not descending and non-negative")

        epsilon = torch.finfo(data.dtype).eps
        limit = GATE_MULTIPLE * max(m, n) * epsilon
        a, u, vh = (x.to(widened(data.dtype)) for x in (data, u, vh))
        gates.bound("left", distance_from_orthonormal(u), limit)
        gates.bound("right", distance_from_orthonormal(vh.mH), limit)
        errors = ((u * values.unsqueeze(-2)) @ vh - a).abs().sum(-2)
        size = norm1(a)
        gates.bound("reconstruction", errors.amax(-1), limit * size)
        # An error that is small beside its own column leaves the small singular values of a
        # column-graded matrix accurate. Columns under epsilon times the norm count as that large.
        columns = torch.maximum(a.abs().sum(-2), epsilon * size.unsqueeze(-1))
        gates.bound("columns", torch.where(errors > 0, errors / columns, 0).amax(-1), limit)
    return gates.verdict
