"""GPU MODE's `cholesky` problem: its input families, reference kernel and gates."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from popkit.reference.cost import Cost
from popkit.reference.draws import Draws, require_family, require_integers, scale_both_sides, sym
from popkit.reference.gates import EPSILON, Gates, Verdict, norm1
from popkit.task.cholesky import input_t, output_t

# Columns of L Lᵀ formed at a time.
_PANEL = 4096


def _damped(matrices: torch.Tensor, damping: float) -> torch.Tensor:
    matrices.diagonal(dim1=-2, dim2=-1).add_(damping)
    return sym(matrices)


def _gram(draws: Draws, batch: int, n: int, rank: int, damping: float) -> torch.Tensor:
    factor = draws.normal(batch, n, rank)
    return _damped((factor @ factor.mT).div_(rank), damping)


def _dense(draws: Draws, batch: int, n: int, cond: int) -> torch.Tensor:
    return _gram(draws, batch, n, n, 10.0 ** -max(cond, 2))


def _diagonal(draws: Draws, batch: int, n: int, cond: int) -> torch.Tensor:
    return torch.diag_embed(draws.powers(0, -max(cond, 1), n).expand(batch, n))


def _spectrum(draws: Draws, batch: int, n: int, cond: int) -> torch.Tensor:
    return draws.plant(batch, draws.powers(0, -max(cond, 1), n))


def _lowrank(draws: Draws, batch: int, n: int, cond: int) -> torch.Tensor:
    return _gram(draws, batch, n, max(1, min(n // 8, 64)), 10.0 ** -max(cond, 3))


def _rowscale(draws: Draws, batch: int, n: int, cond: int) -> torch.Tensor:
    scales = draws.powers(0, -max(cond, 2) / 2, n)
    return _damped(scale_both_sides(_gram(draws, batch, n, n, 1e-3), scales), 1e-6)


def _tridiagonal(draws: Draws, batch: int, n: int, cond: int) -> torch.Tensor:
    matrices = torch.diag_embed(draws.uniform(1.5, 2.5, batch, n))
    beside = draws.uniform(-0.25, 0.25, batch, n - 1)
    for offset in (-1, 1):
        matrices.diagonal(offset, -2, -1).copy_(beside)
    return matrices


_FAMILIES: dict[str, Callable[[Draws, int, int, int], torch.Tensor]] = {
    "dense": _dense,
    "diagonal": _diagonal,
    "spectrum": _spectrum,
    "lowrank": _lowrank,
    "rowscale": _rowscale,
    "tridiagonal": _tridiagonal,
}
FAMILIES = tuple(_FAMILIES)


def cost(batch: int, n: int, cond: int, seed: int, case: str = "dense") -> Cost:
    """The least work of a case; refuses a spec that is not legal."""
    require_integers(1, batch=batch, n=n)
    require_integers(0, cond=cond)
    require_family(case, FAMILIES)
    size = 4 * batch * n * n
    return Cost(size, traffic_bytes=size * 3 // 2, flops=batch * n**3 / 3, peak_factor=7)


def generate_input(
    batch: int, n: int, cond: int, seed: int, case: str = "dense", *, device: str | None = None
) -> input_t:
    cost(batch, n, cond, seed, case)
    return _FAMILIES[case.lower()](Draws(seed, device), batch, n, cond).contiguous()


def ref_kernel(data: input_t) -> output_t:
    factor: torch.Tensor = torch.linalg.cholesky_ex(data, check_errors=False).L
    return factor


@contextmanager
def _full_precision() -> Iterator[None]:
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    matmul.fp32_precision = "ieee"
    try:
        yield
    finally:
        matmul.fp32_precision = before


def _reconstruction_error(a: torch.Tensor, factor: torch.Tensor, triangular: bool) -> torch.Tensor:
    """‖L Lᵀ − A‖₁ by panels. Symmetry, and zeros above the diagonal, save most of the product."""
    n = a.shape[-1]
    sums = a.new_zeros(a.shape[:-1])
    for start in range(0, n, _PANEL):
        end = min(start + _PANEL, n)
        rows = factor[:, start:, : end if triangular else n]
        with _full_precision():
            panel = rows @ rows[:, : end - start].mT
        panel.sub_(a[:, start:, start:end]).abs_()
        sums[:, start:end] += panel.sum(-2)
        if end < n:
            sums[:, end:] += panel[:, end - start :].sum(-1)
    return sums.amax(-1)


def check(data: input_t, output: object) -> Verdict:
    """The board's gates, in float32. Unlike the official checker, it fails a NaN residual."""
    with Gates() as gates:
        factor = gates.tensor("L", output, data.shape, torch.float32, data.device)
        unit = data.shape[-1] * EPSILON * norm1(data).clamp_min(2.0**-126)
        gates.bound("triangularity", norm1(factor.triu(1)), 8 * unit)
        triangular = gates.verdict.shares["triangularity"] == 0
        positive = (factor.diagonal(dim1=-2, dim2=-1) > 0).all(-1)
        gates.each("diagonal", positive, "a diagonal entry of L is not positive")
        gates.bound("reconstruction", _reconstruction_error(data, factor, triangular), 20 * unit)
    return gates.verdict
