"""Hard inputs that the board does not try, and the sizes at which the tests run."""

import pytest
import torch

from popkit.reference import cholesky
from popkit.reference.draws import Draws, scale_both_sides, sym

CONDS = range(9)


def on_gpu(*shapes):
    return [pytest.param(*shape, marks=pytest.mark.gpu) for shape in shapes]


# (batch, n): one shape for each kernel. The last ones are too slow for the emulator.
SMALL_PATHS = [
    *[(35, 3), (35, 4), (35, 7), (35, 8), (9, 11), (9, 15), (9, 16), (5, 23), (5, 28), (9, 32)],
    *[(9, 37), (70, 70), (70, 80), (48, 307), (48, 320)],
    *[(3, 50), (3, 64), (3, 99), (3, 128), (3, 150), (3, 304), (3, 132), (3, 144), (3, 306)],
]
PATHS = [
    *SMALL_PATHS,
    (3, 448),
    *on_gpu(
        (1024, 37),
        (99, 250),
        (600, 112),
        (200, 185),
        (99, 307),
        (99, 432),
        (300, 512),
        (3, 1001),
        (40, 1024),
        (3, 4096),
    ),
]


def equicorrelated(n, cond, device):
    correlation = 1 - 0.5 * 10.0 ** (-cond / 1.5)
    return torch.full((n, n), correlation, device=device).fill_diagonal_(1)


def autoregressive(n, cond, device):
    steps = torch.arange(n, device=device, dtype=torch.float64)
    return ((1 - 0.5 * 10.0 ** (-cond / 1.5)) ** (steps[:, None] - steps).abs()).float()


def gaussian_process(n, width, jitter, device):
    """An RBF kernel on sorted points, whose diagonal blocks are nearly singular."""
    points = Draws(n, device).uniform(0, 1, n).sort().values
    kernel = torch.exp(-0.5 * ((points[:, None] - points) / width) ** 2)
    kernel.diagonal().add_(jitter)
    return kernel


def rbf(n, cond, device):
    return gaussian_process(n, 0.1, 10.0 ** (-1 - cond / 2), device)


def extreme(n, cond, device):
    """Diagonal entries from 1e-30 to 1e30: rising, falling or shuffled."""
    draws = Draws(cond, device)
    scales = draws.powers(-15, 15, n)
    scales = [scales, scales.flip(0), scales[draws.uniform(0, 1, n).argsort()]][cond % 3]
    return sym(scale_both_sides(cholesky.generate_input(1, n, 2, cond, device=device)[0], scales))


HARD_FAMILIES = {make.__name__: make for make in (equicorrelated, autoregressive, rbf, extreme)}
FAMILIES = (*cholesky.FAMILIES, *HARD_FAMILIES)


def make_matrix(family, n, cond, device):
    if family in HARD_FAMILIES:
        return HARD_FAMILIES[family](n, cond, device)
    return cholesky.generate_input(1, n, cond, n + cond, family, device=device)[0]


def clear_of_rounding(a):
    """Whether torch's float32 factor exists, with every pivot within a tenth of the true one."""
    single, double = torch.linalg.cholesky_ex(a), torch.linalg.cholesky_ex(a.double())
    drift = (single.L.diagonal() / double.L.diagonal()) ** 2 - 1
    clear = (double.L.diagonal() ** 2 / a.diagonal()).min() > 32 * torch.finfo(a.dtype).eps
    return bool((single.info == 0) & (double.info == 0) & clear & (drift.abs().max() < 0.1))
