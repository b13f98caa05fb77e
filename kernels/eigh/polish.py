"""From eigenvectors in fp16 to orthonormal ones in fp32, refined where the matrix needs it."""

import torch

from ..common.loader import Library
from ..common.source import cuda_source
from .survey import Frame, Refinement

_POLISH = Library(cuda_source(__file__, "polish.cu"))

# A matrix is refined if its estimated |A Q - Q L|_1 is above this many times n eps |A|_1.
RESIDUAL_LIMIT = 90.0
# M is held times this, which puts its diagonal just under a power of two, where fp16 is finest.
_MIXER_GAIN = 1.98


def polish(
    a: torch.Tensor,
    frame: Frame,
    values: torch.Tensor,
    rows: torch.Tensor,
    mixer: torch.Tensor,
    limit: float = RESIDUAL_LIMIT,
) -> tuple[torch.Tensor, Refinement]:
    """Return M X for the float16 eigenvector rows X, where M = (3 I - X X') / 2 plus a rotation.

    `values` are the eigenvalues in the frame. `mixer` is like `rows`, and is overwritten.
    """
    batch, n = values.shape
    m = rows.shape[1]
    refinement = Refinement(a.new_empty(batch, dtype=torch.bool), torch.empty_like(values))
    result = torch.empty_like(rows, dtype=torch.float32)
    residuals = torch.empty_like(rows)
    mixer.baddbmm_(rows, rows.mT, beta=0, alpha=-_MIXER_GAIN / 2)
    _POLISH.complete_mixer(
        a, *frame, values, rows, mixer, result, residuals, *refinement,
        batch, n, m, _MIXER_GAIN, limit,
    )  # fmt: skip
    torch.baddbmm(result, mixer, rows, torch.float32, beta=0, alpha=1 / _MIXER_GAIN, out=result)
    return result, refinement
