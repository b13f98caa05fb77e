"""The eigh baseline: `cusolverDnXsyevBatched`, which torch itself calls only from 2.12 on."""

import torch

from .cusolver import syev_batched


def custom_kernel(data: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return syev_batched(data)
