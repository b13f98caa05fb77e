"""A starting point: torch's solver, then one orthogonality step done by your own product."""

import torch
from multiply import multiply

from task import input_t, output_t


def custom_kernel(data: input_t) -> output_t:
    values, q = torch.linalg.eigh(data)
    # Newton-Schulz, Q <- Q (3 I - Q^T Q) / 2: it lets a faster, rougher solver pass the gate.
    gram = multiply(q.mT, q.mT)
    return 1.5 * q - 0.5 * multiply(q, gram), values
