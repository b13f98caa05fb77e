"""The cholesky baseline: torch's factorisation, without the error check and its wait."""

import torch


def custom_kernel(data: torch.Tensor) -> torch.Tensor:
    factor: torch.Tensor = torch.linalg.cholesky_ex(data, check_errors=False).L
    return factor
