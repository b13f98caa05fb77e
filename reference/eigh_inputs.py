"""The input families of GPU MODE's `eigh` problem."""

import math
from collections.abc import Callable

import torch

from popkit.reference.draws import Draws, scale_both_sides, sym


def _alternating(draws: Draws, n: int, cond: int) -> torch.Tensor:
    values = draws.powers(-max(cond, 1), 0, n)
    values[::2].neg_()
    return values


def _within_band(matrices: torch.Tensor, width: torch.Tensor | int) -> torch.Tensor:
    index = torch.arange(matrices.shape[-1], device=matrices.device)
    return torch.where((index[:, None] - index).abs() <= width, matrices, 0.0)


# The base families turn the first draw, x, into matrices that are symmetrised once more.


def _dense(draws: Draws, x: torch.Tensor, n: int, cond: int) -> torch.Tensor:
    return scale_both_sides(sym(x), draws.powers(0, -cond, n)) if cond else sym(x)


def _spectrum(draws: Draws, x: torch.Tensor, n: int, cond: int) -> torch.Tensor:
    return draws.plant(len(x), _alternating(draws, n, cond))


def _psd(draws: Draws, x: torch.Tensor, n: int, cond: int) -> torch.Tensor:
    factor = x * draws.powers(0, -max(cond, 1), n)
    return (factor @ factor.mT) / n


def _low_rank(draws: Draws, batch: int, n: int, cond: int, tail: float) -> torch.Tensor:
    rank = max(1, 3 * n // 4)
    small = tail * draws.powers(-2, 0, n - rank)
    return draws.plant(batch, torch.cat([small, draws.powers(-max(cond, 1), 0, rank)]))


def _rankdef(draws: Draws, x: torch.Tensor, n: int, cond: int) -> torch.Tensor:
    return _low_rank(draws, len(x), n, cond, tail=0.0)


def _nearrank(draws: Draws, x: torch.Tensor, n: int, cond: int) -> torch.Tensor:
    return _low_rank(draws, len(x), n, cond, tail=1e-6)


def _repeated(draws: Draws, x: torch.Tensor, n: int, cond: int) -> torch.Tensor:
    groups = max(1, min(16, n // 8))
    values = draws.linear(-1, 1, groups).repeat_interleave(math.ceil(n / groups))
    return draws.plant(len(x), values[:n])


def _clustered(draws: Draws, x: torch.Tensor, n: int, cond: int) -> torch.Tensor:
    ramp = draws.linear(-1, 1, n)
    values = torch.where(ramp > 0, 1.0, -1.0) + 1e-5 * ramp
    middle = slice(n // 3, 2 * n // 3)
    values[middle] = 1 + 1e-6 * ramp[middle]
    return draws.plant(len(x), values.sort().values)


def _diagonal(draws: Draws, x: torch.Tensor, n: int, cond: int) -> torch.Tensor:
    return torch.diag_embed(_alternating(draws, n, cond).expand(len(x), n))


def _band(draws: Draws, x: torch.Tensor, n: int, cond: int) -> torch.Tensor:
    return _within_band(sym(x), max(2, min(32, n // 32))) + torch.diag(draws.linear(-1, 1, n))


def _rowscale(draws: Draws, x: torch.Tensor, n: int, cond: int) -> torch.Tensor:
    return _dense(draws, x, n, max(cond, 4))


# In the order of their labels, with their weights.
_MIXTURE = (
    (_dense, 6),
    (_spectrum, 1),
    (_psd, 2),
    (_rankdef, 1),
    (_nearrank, 1),
    (_repeated, 1),
    (_clustered, 1),
    (_band, 1),
    (_rowscale, 1),
)


def _mixed(draws: Draws, x: torch.Tensor, n: int, cond: int) -> torch.Tensor:
    batch = len(x)
    weights = x.new_tensor([weight for _, weight in _MIXTURE])
    labels = torch.multinomial(weights, batch, replacement=True, generator=draws.generator)
    # A batch of two or more holds at least one dense matrix and one of another family.
    if batch >= 2 and labels.all():
        labels[draws.integers(0, batch, 1)] = 0
    elif batch >= 2 and not labels.any():
        position = draws.integers(0, batch, 1)
        labels[position] = draws.integers(1, len(_MIXTURE), 1)
    for label in labels.unique().tolist():
        chosen = labels == label
        x[chosen] = sym(_MIXTURE[label][0](draws, x[chosen], n, cond))
    return x


_BASE: dict[str, Callable[[Draws, torch.Tensor, int, int], torch.Tensor]] = {
    "dense": _dense,
    "spectrum": _spectrum,
    "psd": _psd,
    "rankdef": _rankdef,
    "nearrank": _nearrank,
    "repeated": _repeated,
    "clustered": _clustered,
    "diagonal": _diagonal,
    "band": _band,
    "rowscale": _rowscale,
    "mixed": _mixed,
}

_HIGH = math.sqrt(torch.finfo(torch.float32).max)
_LOW = 2.0**-63
_ULP = 2.0**-22

# After LAPACK's test matrices. Name -> structure, spacing of the eigenvalues, scale.
_LAPACK = {
    "lapack_zero": ("identity", "", 0.0),
    "lapack_identity": ("identity", "", 1.0),
    "lapack_diag_even_spectrum": ("diagonal", "even", 1.0),
    "lapack_diag_geometric_spectrum": ("diagonal", "geometric", 1.0),
    "lapack_diag_clustered_spectrum": ("diagonal", "clustered", 1.0),
    "lapack_diag_geometric_high_magnitude": ("diagonal", "geometric", _HIGH),
    "lapack_diag_geometric_low_magnitude": ("diagonal", "geometric", _LOW),
    "lapack_dense_even_spectrum": ("dense", "even", 1.0),
    "lapack_dense_geometric_spectrum": ("dense", "geometric", 1.0),
    "lapack_dense_clustered_spectrum": ("dense", "clustered", 1.0),
    "lapack_dense_even_high_magnitude": ("dense", "even", _HIGH),
    "lapack_dense_even_low_magnitude": ("dense", "even", _LOW),
    "lapack_random_symmetric": ("random", "", 1.0),
    "lapack_random_symmetric_high_magnitude": ("random", "", _HIGH),
    "lapack_random_symmetric_low_magnitude": ("random", "", _LOW),
    "lapack_band_even_spectrum": ("band", "even", 1.0),
    "lapack_band_even_high_magnitude": ("band", "even", _HIGH),
    "lapack_band_even_low_magnitude": ("band", "even", _LOW),
}

FAMILIES = (*_BASE, *_LAPACK)


def _magnitudes(draws: Draws, spacing: str, n: int) -> torch.Tensor:
    if spacing == "even":
        return draws.linear(1, _ULP, n)
    if spacing == "geometric":
        return draws.powers(0, math.log10(_ULP), n)
    values = torch.full((n,), _ULP, device=draws.device, dtype=torch.float32)
    values[0] = 1
    return values


def _lapack(draws: Draws, case: str, batch: int, n: int) -> torch.Tensor:
    structure, spacing, scale = _LAPACK[case]
    if structure == "identity":
        return torch.diag_embed(
            torch.full((batch, n), scale, device=draws.device, dtype=torch.float32)
        )
    if structure == "random":
        return sym(draws.uniform(-1, 1, batch, n, n)) * scale
    signs = 2 * draws.integers(0, 2, batch, n) - 1
    spectrum = _magnitudes(draws, spacing, n) * signs * scale
    if structure == "diagonal":
        return torch.diag_embed(spectrum)
    matrices = draws.plant(batch, spectrum)
    if structure == "band":
        return _within_band(matrices, draws.integers(0, n, batch)[:, None, None])
    return matrices


def draw_family(draws: Draws, case: str, batch: int, n: int, cond: int) -> torch.Tensor:
    if case in _LAPACK:
        return _lapack(draws, case, batch, n)
    # Every base family draws x first, whether it uses it or not.
    return sym(_BASE[case](draws, draws.normal(batch, n, n), n, cond))
