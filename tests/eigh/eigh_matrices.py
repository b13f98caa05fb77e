"""Symmetric matrices that are hard in ways that the board's families are not."""

import pytest
import torch


def on_gpu(*cases):
    """Test parameters that are too large for the emulator."""
    rows = (case if isinstance(case, tuple) else (case,) for case in cases)
    return [pytest.param(*row, marks=pytest.mark.gpu) for row in rows]


def count_sms(device):
    return torch.cuda.get_device_properties().multi_processor_count if device == "cuda" else 16


def _noise(n, generator):
    """A dense matrix whose spectrum fills [-1, 1]."""
    entries = torch.randn(n, n, generator=generator)
    return (entries + entries.T) / (8 * n) ** 0.5


def two_tight_bands(n, width):
    """Nearly diagonal, with dense eigenvectors whose gaps take several passes to refine."""
    signs = 1.0 - 2 * (torch.arange(n) % 2)
    return signs.diag() + width * _noise(n, torch.Generator(signs.device).manual_seed(n))


def _tridiagonal(diagonal, beside):
    return diagonal.diag() + beside.diag(1) + beside.diag(-1)


def _laplacian(adjacency):
    return adjacency.sum(1).diag() - adjacency


def _hubs(n, count):
    """A graph whose last `count` nodes are joined to all."""
    is_hub = torch.arange(n) >= n - count
    return (is_hub[:, None] | is_hub).float()


def hub_laplacian(n, count):
    return _laplacian(_hubs(n, count)).flip(0, 1)


def shuffled_path_laplacian(n):
    """The matrix that takes the most passes to refine."""
    order = torch.randperm(n, generator=torch.Generator().manual_seed(n), device="cpu")
    return _laplacian(_tridiagonal(torch.zeros(n), torch.ones(n - 1)))[order][:, order]


def hard_matrices(n, seed=0):
    """Return float32 CPU matrices of order n, by name."""
    generator = torch.Generator().manual_seed(seed)
    index, ones, identity = torch.arange(n), torch.ones(n - 1), torch.eye(n)
    order = torch.randperm(n, generator=generator)
    noise = _noise(n, generator)
    edges = (torch.rand(n, n, generator=generator) < 3 / n).float().triu(1)
    vector = torch.randn(n, generator=generator)
    path = _tridiagonal(torch.zeros(n), ones)
    side = round(n**0.5)
    grid = (index[:, None] // side - index // side).abs() + (
        index[:, None] % side - index % side
    ).abs()
    cube = ((index[:, None] ^ index)[..., None] == 2 ** torch.arange(12)).any(-1)

    return {
        "wilkinson": _tridiagonal((index - (n - 1) / 2).abs(), ones),
        "glued wilkinson": _tridiagonal(
            (index % 21 - 10.0).abs(), ones.where(index[1:] % 21 != 0, 1e-5)
        ),
        "path": path,
        "shuffled path": path[order][:, order],
        "path laplacian": _laplacian(path),
        "shuffled path laplacian": _laplacian(path)[order][:, order],
        "grid laplacian": _laplacian((grid == 1).float()),
        "hypercube laplacian": _laplacian(cube.float()),
        "random laplacian": _laplacian(edges + edges.T),
        "star laplacian": _laplacian(_hubs(n, 1)),
        "two-hub laplacian": _laplacian(_hubs(n, 2)),
        "many-hub laplacian": hub_laplacian(n, n // 11),
        "arrow": _hubs(n, n // 8).flip(0, 1),
        "periodic": index[:, None] * index % 7 - 3.0,
        "complete laplacian": _laplacian(torch.ones(n, n)),
        "block diagonal": noise * (index[:, None] // 24 == index // 24),
        "rank one": vector.outer(vector),
        "ones": torch.ones(n, n),
        "exchange": identity.flip(0),
        "hilbert": 1 / (index[:, None] + index + 1.0),
        "autoregressive": 0.9 ** (index[:, None] - index).abs(),
        "identity + 0.02 noise": identity + 0.02 * noise,
        "identity + 0.2 noise": identity + 0.2 * noise,
    }
