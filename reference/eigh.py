"""GPU MODE's `eigh` problem: its inputs, reference kernel and gates."""

import torch

from popkit.reference.cost import Cost
from popkit.reference.draws import Draws, require_family, require_integers
from popkit.reference.eigh_inputs import FAMILIES, draw_family
from popkit.reference.gates import EPSILON, Gates, Verdict, distance_from_orthonormal, norm1
from popkit.task.eigh import input_t, output_t

__all__ = ["FAMILIES", "check", "cost", "generate_input", "ref_kernel"]


def cost(batch: int, n: int, cond: int, seed: int, case: str = "dense") -> Cost:
    """The least work of a case; refuses a spec that is not legal."""
    require_integers(1, batch=batch, n=n)
    require_integers(0, cond=cond)
    require_family(case, FAMILIES)
    size = 4 * batch * n * n
    # Reduction to tridiagonal form and the back-transform; the tridiagonal solve may deflate away.
    flops = batch * (4 / 3 + 2) * n**3
    return Cost(size, traffic_bytes=size * 3 // 2, flops=flops)


def generate_input(
    batch: int, n: int, cond: int, seed: int, case: str = "dense", *, device: str | None = None
) -> input_t:
    cost(batch, n, cond, seed, case)
    return draw_family(Draws(seed, device), case.lower(), batch, n, cond).contiguous()


def ref_kernel(data: input_t) -> output_t:
    values, vectors = torch.linalg.eigh(data)
    return vectors, values


def check(data: input_t, output: object) -> Verdict:
    """The board's gates. The three identities are checked in float64."""
    with Gates() as gates:
        batch, n, _ = data.shape
        first, second = gates.container(output, "Q", "L")
        q = gates.tensor("Q", first, (batch, n, n), torch.float32, data.device)
        values = gates.tensor("L", second, (batch, n), torch.float32, data.device)
        unit = n * EPSILON
        if n > 1:
            descent = -values.diff().amin(-1)
            gates.bound("order", descent, 100 * unit * values.abs().amax(-1).clamp_min(1))
        a, q = data.double(), q.double()
        size = norm1(a)
        scaled = q * values.double().unsqueeze(-2)
        gates.bound("eigen", norm1((a @ q).sub_(scaled)), 200 * unit * size)
        gates.bound("orthogonality", distance_from_orthonormal(q), 100 * unit)
        gates.bound("reconstruction", norm1((scaled @ q.mT).sub_(a)), 400 * unit * size)
    return gates.verdict
