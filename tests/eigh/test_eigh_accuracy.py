"""The whole eigh entry stays within half of each gate, on every family and on harder matrices."""

import pytest
import torch
from eigh_matrices import (
    count_sms,
    hard_matrices,
    hub_laplacian,
    on_gpu,
    shuffled_path_laplacian,
    two_tight_bands,
)

from popkit.kernels.eigh.entry import custom_kernel
from popkit.reference import eigh

# The sizes after which some stage changes its kernel. The small solver does so every few rows.
LAST_SIZES = [64, 128, 192, 224, 256, 384, 512, 544, 704, 1024, 1279, 1408, 2048, 4096]
BOUNDARIES = [n + beyond for n in LAST_SIZES for beyond in (0, 1)]
SMALL_SIZES = range(1, 70)
BOARD = [(20, 32), (40, 176), (40, 352), (640, 512), (60, 1024), (8, 2048)]


def assert_within_half(matrices, batch=None):
    """Solve the named matrices, in batches of exactly `batch` if that is given."""
    names = list(matrices)
    batch = batch or len(names)
    beyond = {}
    for start in range(0, len(names), batch):
        part = names[start : start + batch]
        a = torch.stack([matrices[part[i % len(part)]] for i in range(batch)])
        q, values = custom_kernel(a)
        assert (values.diff() >= 0).all()
        verdict = eigh.check(a, (q, values))
        if verdict.passed and max(verdict.shares.values()) <= 0.5:
            continue
        for i in range(batch):
            verdict = eigh.check(a[i : i + 1], (q[i : i + 1], values[i : i + 1]))
            if not verdict.passed or max(verdict.shares.values()) > 0.5:
                beyond[part[i % len(part)]] = verdict.message or verdict.shares
    assert not beyond


def families(n, conds, device):
    return {
        (case, cond): eigh.generate_input(1, n, cond, n + cond, case, device=device)[0]
        for case in eigh.FAMILIES
        for cond in (conds[:1] if case.startswith("lapack") else conds)
    }


def hard(n, device):
    return {name: matrix.to(device) for name, matrix in hard_matrices(n).items()}


@pytest.mark.parametrize("n", [3, 69])
def test_every_family(n, device):
    assert_within_half(families(n, [0, 8], device))


@pytest.mark.parametrize("n", [20, 97, *on_gpu(*BOUNDARIES, 352, 3000, 6000)])
def test_hard_matrices(n, device):
    assert_within_half(hard(n, device), 8 if n > 1024 else None)


def test_the_smallest_size_in_fp16(device):
    matrices = hard(225, device)
    names = ["shuffled path", "glued wilkinson", "identity + 0.02 noise", "rank one"]
    matrices = {name: matrices[name] for name in names}
    matrices["tight bands"] = two_tight_bands(225, 0.1).to(device)
    for case in ("dense", "band", "clustered", "lapack_dense_even_low_magnitude"):
        matrices[case] = eigh.generate_input(1, 225, 2, 1, case, device=device)[0]
    assert_within_half(matrices)


@pytest.mark.parametrize("n", [1025, *on_gpu(700, 1500, 2100, 3000, 4096, 6000)])
def test_a_large_diagonal_entry_that_drifts(n, device):
    """Just above a power of two, the hubs' degrees lose the most to each rounding."""
    counts = [n // 40] if device == "cpu" else [n // share for share in (3, 11, 24, 40, 200)]
    assert_within_half({count: hub_laplacian(n, count).to(device) for count in counts})


@pytest.mark.gpu
@pytest.mark.parametrize("n", SMALL_SIZES)
def test_every_family_at_every_small_size(n, device):
    """The batch chooses among the small solver's plans, and between it and the pipeline."""
    matrices = families(n, range(9), device) | (hard(n, device) if n > 2 else {})
    for per_sm in (1, 2, 3, 4, 7):
        assert_within_half(matrices, per_sm * count_sms(device))


@pytest.mark.gpu
@pytest.mark.parametrize("n", BOUNDARIES)
def test_every_family_at_the_boundaries(n, device):
    """A few matrices get more blocks each than many do."""
    matrices = families(n, range(9), device)
    for batch in (2, 300) if n <= 1024 else (2, 8) if n < 4096 else (4,):
        assert_within_half(matrices, batch)


@pytest.mark.gpu
@pytest.mark.parametrize(("batch", "n"), BOARD)
def test_every_family_at_the_board_shapes(batch, n, device):
    assert_within_half(families(n, range(9), device), batch)


@pytest.mark.gpu
@pytest.mark.parametrize("n", [225, 256, 352, 512, 1024])
def test_tight_bands_of_eigenvalues(n, device):
    widths = [1e-4, 1e-3, 2e-3, 4e-3, 8e-3, 0.02, 0.05, 0.1]
    assert_within_half({width: two_tight_bands(n, width).to(device) for width in widths})


@pytest.mark.gpu
@pytest.mark.parametrize("n", [16384, 32768])
def test_hard_matrices_far_beyond_the_chip(n, device):
    """The ones make the largest numbers, and the Laplacian the largest residuals."""
    torch.cuda.empty_cache()
    with torch.device(device):
        assert_within_half({"ones": torch.full((n, n), 0.999)})
        assert_within_half({"laplacian": shuffled_path_laplacian(n)})
