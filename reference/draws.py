"""Seeded draws, and the building blocks that the input families share."""

import functools
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

import torch

from popkit.task.errors import InputError, suggest

_LANES = 8


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def require_integers(minimum: int, **values: object) -> None:
    """Refuse a spec whose values are not all whole numbers from `minimum` up."""
    for key, value in values.items():
        if type(value) is not int or value < minimum:
            raise InputError(f"'{key}' must be a whole number, {minimum} or more, not {value!r}")


def require_family(case: object, families: Collection[str]) -> str:
    name = str(case).lower()
    if name not in families:
        raise InputError(f"unknown case '{case}'; {suggest(name, families)}")
    return name


def sym(x: torch.Tensor) -> torch.Tensor:
    return (x + x.mT).mul_(0.5)


def scale_both_sides(x: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    return (scales[:, None] * x).mul_(scales)


def _orthogonal_factors(x: torch.Tensor) -> torch.Tensor:
    """Q of each matrix's QR, with the bits and the strides that one call of torch gives."""

    def factor(part: torch.Tensor) -> torch.Tensor:
        q: torch.Tensor = torch.linalg.qr(part).Q
        return q

    def factor_aside(part: torch.Tensor, queue: torch.cuda.Stream) -> torch.Tensor:
        with torch.cuda.stream(queue):
            q = factor(part)
        queue.synchronize()
        return q.mT

    # Above order 256 torch factors one matrix at a time, which leaves most of a card idle.
    if not x.is_cuda or x.shape[-1] <= 256 or len(x) < 4 * _LANES:
        return factor(x)
    factor(x[0])  # torch's loading of its solvers is not safe in threads
    torch.cuda.synchronize(x.device)
    with ThreadPoolExecutor(_LANES) as pool:
        parts = list(pool.map(factor_aside, x.chunk(_LANES), _queues(x.device)))
    return torch.cat(parts).mT


@functools.cache
def _queues(device: torch.device) -> list[torch.cuda.Stream]:
    """Always the same ones, because torch keeps freed memory apart for each."""
    return [torch.cuda.Stream(device) for _ in range(_LANES)]


class Draws:
    """One input's generator. The order and shapes of its draws are part of a problem."""

    def __init__(self, seed: int, device: str | None = None) -> None:
        if type(seed) is not int or not -(2**63) <= seed < 2**64:
            raise InputError(f"'seed' must be a whole number of at most 64 bits, not {seed!r}")
        self.device = device or default_device()
        self.generator = torch.Generator(self.device).manual_seed(seed)

    def normal(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device, dtype=dtype)

    def uniform(self, low: float, high: float, *shape: int) -> torch.Tensor:
        values = torch.empty(shape, device=self.device, dtype=torch.float32)
        return values.uniform_(low, high, generator=self.generator)

    def integers(self, low: int, high: int, *shape: int) -> torch.Tensor:
        return torch.randint(low, high, shape, generator=self.generator, device=self.device)

    def linear(self, first: float, last: float, count: int) -> torch.Tensor:
        return torch.linspace(first, last, count, device=self.device, dtype=torch.float32)

    def powers(self, first: float, last: float, count: int) -> torch.Tensor:
        """Points from 10^first to 10^last, evenly spaced in the exponent."""
        return torch.logspace(first, last, count, device=self.device, dtype=torch.float32)

    def plant(self, batch: int, spectrum: torch.Tensor) -> torch.Tensor:
        """Symmetric matrices with random eigenvectors; `spectrum` is (n,) or (batch, n)."""
        n = spectrum.shape[-1]
        # The signs of Q's columns cancel exactly in the product, so they are left as they come.
        q = _orthogonal_factors(self.normal(batch, n, n))
        return sym((q * spectrum.unsqueeze(-2)) @ q.mT)
