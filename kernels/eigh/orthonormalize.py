"""From eigenvectors in fp16, orthonormal only to its rounding, to orthonormal ones in fp32."""

import torch

from ..common.allocate import empty_matrices
from ..common.loader import Library
from ..common.source import cuda_source

_ORTHONORMALIZE = Library(cuda_source(__file__, "orthonormalize.cu"))

_FUSED_ORDERS = range(256, 545)
# A factor that puts the diagonal of the small matrix just under 2, where fp16 is finest.
_MIXER_GAIN = 1.98


def orthonormalize(rows: torch.Tensor, scratch: torch.Tensor) -> torch.Tensor:
    """Return X - C X in float32, where X is the float16 `rows` and C + C' = X X' - I.

    `scratch` is like `rows`, and may be overwritten.
    """
    batch, m, _ = rows.shape
    result = empty_matrices(rows, batch, m, m, torch.float32)
    if m in _FUSED_ORDERS:
        _ORTHONORMALIZE.orthonormalize_rows(rows, result, batch, m)
        return result
    # One Newton-Schulz step, (3 I - X X') X / 2, in two library products.
    mixer = scratch.baddbmm_(rows, rows.mT, beta=0, alpha=-_MIXER_GAIN / 2)
    mixer.diagonal(dim1=1, dim2=2).add_(1.5 * _MIXER_GAIN)
    return torch.baddbmm(
        result, mixer, rows, torch.float32, beta=0, alpha=1 / _MIXER_GAIN, out=result
    )
