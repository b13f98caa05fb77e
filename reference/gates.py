"""What every checker shares: gates that run in order, and the share of each limit used.

Checks run between timed samples, and a longer pause than the board's slows the next sample. So a
gate that passes takes few launches, and only a failure is looked into.
"""

import cmath
import math
from dataclasses import dataclass, field
from types import TracebackType
from typing import Self

import torch

EPSILON = 2.0**-23


@dataclass(frozen=True)
class Verdict:
    """A checker's answer. `shares` holds residual / limit for each bound that was reached."""

    passed: bool
    gate: str | None = None
    message: str = ""
    shares: dict[str, float] = field(default_factory=dict)


class _GateFailedError(Exception):
    pass


class Gates:
    """Use as `with Gates() as gates:`. The first failure ends the block; then read `verdict`."""

    def __init__(self) -> None:
        self._shares: dict[str, float] = {}
        self.verdict = Verdict(True, shares=self._shares)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> bool:
        return kind is _GateFailedError

    def require(self, gate: str, condition: bool, message: str) -> None:
        if not condition:
            self.verdict = Verdict(False, gate, message, self._shares)
            raise _GateFailedError

    def container(self, output: object, *names: str) -> tuple[object, ...]:
        """Require a tuple with one item for each name."""
        found = f"{len(output)} items" if isinstance(output, tuple) else type(output).__name__
        self.require(
            "container",
            isinstance(output, tuple) and len(output) == len(names),
            f"expected the tuple ({', '.join(names)}), got {found}",
        )
        assert isinstance(output, tuple)
        return output

    def tensor(
        self,
        name: str,
        value: object,
        shape: tuple[int, ...],
        dtype: torch.dtype,
        device: torch.device,
    ) -> torch.Tensor:
        """Require a finite tensor of this shape, dtype and device."""
        self.require(
            name, isinstance(value, torch.Tensor), f"{name} is a {type(value).__name__}, no tensor"
        )
        assert isinstance(value, torch.Tensor)
        for what, found, expected in (
            ("shape", tuple(value.shape), tuple(shape)),
            ("dtype", value.dtype, dtype),
            ("device", value.device, device),
        ):
            self.require(name, found == expected, f"{name} has {what} {found}, not {expected}")
        if not cmath.isfinite(value.sum().item()):
            finite = value.isfinite().reshape(shape[0], -1).all(1)
            self.each(name, finite, f"{name} holds NaN or Inf")
        return value

    def each(self, gate: str, holds: torch.Tensor, message: str) -> None:
        """Require a condition of every matrix, and name the first that breaks it."""
        if not holds.all():
            self.require(gate, False, f"matrix {int(holds.int().argmin())}: {message}")

    def bound(self, gate: str, residual: torch.Tensor, limit: torch.Tensor | float) -> None:
        """Require residual ≤ limit for every matrix. A residual that is not finite fails."""
        shares = (residual / limit).masked_fill_(residual <= 0, 0)
        largest = float(shares.max())
        if not math.isfinite(largest):
            message = "the residual is not finite (an official checker may miss this)"
            self.each(gate, residual.isfinite(), message)
        self._shares[gate] = largest
        if not largest <= 1:
            worst = int(shares.argmax())
            allowed = limit[worst] if isinstance(limit, torch.Tensor) else limit
            message = f"matrix {worst}: residual {residual[worst]:.3g}, allowed {allowed:.3g}"
            self.require(gate, False, message)


def norm1(matrices: torch.Tensor) -> torch.Tensor:
    """The largest absolute column sum of each matrix."""
    sums: torch.Tensor = torch.linalg.vector_norm(matrices, 1, dim=-2)
    return sums.amax(-1)


def distance_from_orthonormal(columns: torch.Tensor) -> torch.Tensor:
    gram = columns.mH @ columns
    gram.diagonal(dim1=-2, dim2=-1).sub_(1)
    return norm1(gram)
