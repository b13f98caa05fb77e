"""What the heev and svd problems share: four dtypes, planted spectra and families of them."""

from collections.abc import Callable, Mapping
from typing import Self

import torch

from popkit.reference.draws import Draws, require_family, require_integers
from popkit.task.errors import InputError, suggest

DTYPES = {
    "float32": torch.float32,
    "float64": torch.float64,
    "complex64": torch.complex64,
    "complex128": torch.complex128,
}

# Every identity must hold to this many times the order times the input's epsilon.
GATE_MULTIPLE = 16


def widened(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float64)


class Batch:
    """Draws for a batch of m x n matrices, in double precision, to be rounded once at the end."""

    def __init__(self, draws: Draws, dtype: torch.dtype, size: int, m: int, n: int, cond: int):
        self.draws, self.dtype, self.size = draws, widened(dtype), size
        self.m, self.n, self.k, self.cond = m, n, min(m, n), cond
        self.epsilon = torch.finfo(dtype).eps

    def normal(self, rows: int, columns: int) -> torch.Tensor:
        return self.draws.normal(self.size, rows, columns, dtype=self.dtype)

    def ramp(self, count: int) -> torch.Tensor:
        """Evenly spaced from 0 to 1."""
        return torch.linspace(0, 1, count, dtype=torch.float64, device=self.draws.device)

    def decay(self, count: int, least_cond: int = 0) -> torch.Tensor:
        """From 1 down to 10^-cond, evenly spaced in the exponent."""
        return torch.pow(10.0, -max(self.cond, least_cond) * self.ramp(count))

    def shuffled(self, values: torch.Tensor) -> torch.Tensor:
        """`values` in another order for each matrix."""
        return values[self.draws.normal(self.size, len(values)).argsort()]

    def embed(self, values: torch.Tensor) -> torch.Tensor:
        """The matrices that have `values`, (k,) or (size, k), on their diagonals."""
        matrices = torch.zeros(self.size, self.m, self.n, dtype=self.dtype, device=values.device)
        matrices.diagonal(dim1=1, dim2=2).copy_(values)
        return matrices

    def unitary(self, order: int) -> torch.Tensor:
        """Products of random reflections: unlike a QR factorisation, quick for any batch."""
        q = torch.eye(order, dtype=self.dtype, device=self.draws.device).repeat(self.size, 1, 1)
        for _ in range(min(order, 8)):
            v = torch.nn.functional.normalize(self.normal(order, 1), dim=1)
            q -= 2 * (q @ v) @ v.mH
        return q

    def of_size(self, size: int) -> Self:
        part = type(self)(self.draws, self.dtype, size, self.m, self.n, self.cond)
        part.epsilon = self.epsilon
        return part


Family = Callable[[Batch], torch.Tensor]

# Magnitudes that both problems plant, as eigenvalues or as singular values.
SPECTRA: dict[str, Family] = {
    "spectrum": lambda b: b.decay(b.k, least_cond=1),
    "rankdef": lambda b: b.decay(b.k) * (b.ramp(b.k) < 0.6),
    "rankone": lambda b: (b.ramp(b.k) == 0).double(),
    "repeated": lambda b: 1 / (1 + (2.5 * b.ramp(b.k)).floor()),
    # Gaps from half the norm down to rounding, so that some lie near any threshold of a solver.
    "clustered": lambda b: 1 - torch.pow(b.epsilon, b.ramp(b.k)) / 2,
}


def with_common_families(families: Mapping[str, Family]) -> dict[str, Family]:
    """Add the families that follow from a problem's own, which must include `dense`."""
    complete: dict[str, Family] = {
        **families,
        "zero": lambda b: b.embed(0 * b.ramp(b.k)),
        "identity": lambda b: b.embed(1 + 0 * b.ramp(b.k)),
        "huge": lambda b: families["dense"](b) * 1e30,
        "tiny": lambda b: families["dense"](b) * 1e-30,
    }
    members = list(complete.values())

    def mixed(b: Batch) -> torch.Tensor:
        labels = b.draws.integers(0, len(members), b.size)
        matrices = complete["zero"](b)
        for label in labels.unique().tolist():
            chosen = labels == label
            matrices[chosen] = members[label](b.of_size(int(chosen.sum()))).to(b.dtype)
        return matrices

    return {**complete, "mixed": mixed}


def require_spec(
    families: Mapping[str, Family], case: str, dtype: str, cond: int, **sizes: int
) -> tuple[Family, torch.dtype]:
    """Refuse a spec that is not legal; return its family and dtype."""
    require_integers(1, **sizes)
    require_integers(0, cond=cond)
    if str(dtype) not in DTYPES:
        raise InputError(f"unknown dtype '{dtype}'; {suggest(str(dtype), DTYPES)}")
    return families[require_family(case, families)], DTYPES[dtype]
