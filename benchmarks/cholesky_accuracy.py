"""Prints the table of docs/cholesky.md: how far a solve with each factor is from float64's."""

import torch

from popkit.kernels.cholesky.entry import custom_kernel
from popkit.reference import cholesky
from popkit.reference.draws import Draws

SIZES = (32, 256, 512, 4096)
CASES = (("dense", 2), ("dense", 4), ("spectrum", 4), ("lowrank", 3))


def solve_error(a: torch.Tensor, factor: torch.Tensor) -> float:
    right_side = Draws(0).normal(*a.shape[:2], 4, dtype=torch.float64)
    exact = torch.cholesky_solve(right_side, torch.linalg.cholesky(a.double()))
    return float((torch.cholesky_solve(right_side, factor.double()) - exact).norm() / exact.norm())


def main() -> None:
    print("| n | Family, cond | Share of the gate | Error of a solve | With torch's factor |")
    print("|---|---|---|---|---|")
    for n in SIZES:
        for family, cond in CASES:
            a = cholesky.generate_input(1, n, cond, n, family)
            factor = custom_kernel(a)
            share = cholesky.check(a, factor).shares["reconstruction"]
            ours, theirs = solve_error(a, factor), solve_error(a, cholesky.ref_kernel(a))
            print(f"| {n} | {family}, {cond} | {share:.1g} | {ours:.0e} | {theirs:.0e} |")


if __name__ == "__main__":
    main()
