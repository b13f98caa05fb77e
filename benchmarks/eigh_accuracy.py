"""Prints the tables of docs/eigh.md. Needs tests/eigh on PYTHONPATH, for the hard matrices."""

from collections.abc import Iterable, Iterator

import torch
from eigh_matrices import hard_matrices

from popkit.kernels.eigh.entry import custom_kernel
from popkit.reference import eigh

SIZES = (32, 176, 352, 512, 1024, 2048, 8192)
GATES = ("eigen", "orthogonality", "reconstruction")


def families(n: int, conds: tuple[int, ...]) -> Iterator[torch.Tensor]:
    """In batches of one. The LAPACK families have no use for `cond`."""
    for family in eigh.FAMILIES:
        for cond in conds[:1] if family.startswith("lapack") else conds:
            yield eigh.generate_input(1, n, cond, n, family)


def largest_shares(batches: Iterable[torch.Tensor]) -> dict[str, float]:
    shares = [eigh.check(a, custom_kernel(a)).shares for a in batches]
    return {gate: max(found[gate] for found in shares) for gate in GATES}


def largest_errors(a: torch.Tensor) -> list[float]:
    q, values = (part.double() for part in custom_kernel(a))
    exact = torch.linalg.eigvalsh(a.double())
    norm = exact.abs().amax(1, keepdim=True).clamp_min(1e-300)
    residuals = (a.double() @ q - q * values[:, None]).norm(dim=1)
    overlaps = q.mT @ q - torch.eye(a.shape[1], device=a.device)
    return [float(x.abs().max()) for x in ((values - exact) / norm, residuals / norm, overlaps)]


def main() -> None:
    print("| n | Eigenvalue | Residual | Entry of QᵀQ − I |\n|---|---|---|---|")
    for n in SIZES:
        errors = zip(*map(largest_errors, families(n, (2,))), strict=True)
        print("|", n, *(f"| {max(kind):.0e}" for kind in errors), "|")

    print("\n| n", *(f"| {gate.capitalize()}: families | hard" for gate in GATES), "|")
    print("|---" * 7 + "|")
    for n in SIZES:
        hard = (matrix[None].cuda() for matrix in hard_matrices(n).values())
        shares = [largest_shares(families(n, (0, 2, 8))), largest_shares(hard)]
        print("|", n, *(f"| {found[gate]:.3f}" for gate in GATES for found in shares), "|")


if __name__ == "__main__":
    main()
