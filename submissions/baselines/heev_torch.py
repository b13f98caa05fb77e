#!POPCORN leaderboard heev
#!POPCORN gpu H100
"""torch's own solver, to time beside the cuSOLVER baseline."""

import torch
from task import input_t, output_t


def custom_kernel(data: input_t) -> output_t:
    values, vectors = torch.linalg.eigh(data)
    return vectors, values
