"""Scaling by a power of two, and exact answers for diagonal and non-finite matrices."""

from typing import NamedTuple

import torch

from ..common.loader import Library
from ..common.source import cuda_source

_SURVEY = Library(cuda_source(__file__, "survey.cu"))


class Frame(NamedTuple):
    """The stages work on scale * (A - shift * I), whose entries lie in (-1, 1). Both are (batch,).

    The scale is zero for a matrix that is diagonal or not finite; `settle` answers for those.
    """

    scale: torch.Tensor
    shift: torch.Tensor


def survey(a: torch.Tensor, may_shift: bool) -> Frame:
    """Choose each matrix's frame from its lower triangle."""
    batch, n, _ = a.shape
    frame = Frame(a.new_empty(batch), a.new_empty(batch))
    _SURVEY.survey_matrices(a, *frame, batch, n, may_shift)
    return frame


def settle(a: torch.Tensor, frame: Frame, values: torch.Tensor, rows: torch.Tensor) -> None:
    """Take `values` out of the frame; write them and the eigenvector `rows` of skipped matrices."""
    batch, n, _ = a.shape
    _SURVEY.settle_results(a, *frame, values, rows, batch, n, rows.shape[1])
