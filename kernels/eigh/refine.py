"""Iterative refinement, for the matrices on which fp16 leaves too large a residual."""

import torch

from ..common.allocate import empty_matrices, empty_vector
from ..common.loader import Library
from ..common.source import cuda_source
from .survey import Frame

_REFINE = Library(cuda_source(__file__, "refine.cu"))

# A matrix is refined if its estimated |A Q - Q L|_1 is above this many times n eps |A|_1.
RESIDUAL_LIMIT = 100.0


def refine(
    a: torch.Tensor,
    frame: Frame,
    values: torch.Tensor,
    rows: torch.Tensor,
    result: torch.Tensor,
    scratch: torch.Tensor,
    limit: float = RESIDUAL_LIMIT,
) -> torch.Tensor:
    """Choose matrices on the device, and improve their `values` and `result` in place.

    `values` are the eigenvalues in the frame, `rows` the eigenvectors in float16, and `result` the
    same in float32. `rows`, and `scratch` which is like it, may be overwritten. Returns how many
    passes each matrix took.
    """
    batch, m, _ = rows.shape
    passes = empty_vector(a, batch, torch.int32)
    squares, lists = empty_matrices(rows, 4 * batch, m, m), empty_matrices(passes, 5, batch, m)
    _REFINE.refine_eigenpairs(
        a, *frame, values, result, passes, rows, scratch, squares, lists,
        batch, a.shape[1], m, limit,
    )  # fmt: skip
    return passes
