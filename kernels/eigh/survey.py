"""Scaling by a power of two, and exact answers for diagonal and non-finite matrices."""

from typing import NamedTuple

import torch

from ..common.allocate import empty_vector
from ..common.loader import Library
from ..common.source import cuda_source

_SURVEY = Library(cuda_source(__file__, "survey.cu"))


class Frame(NamedTuple):
    """The stages work on scale * (A - shift * I), whose entries lie in (-1, 1).

    The scale is zero for a matrix that is diagonal or not finite; `settle` answers for those.
    `norm` is a lower bound on scale * |A|_1. All three are (batch,).
    """

    scale: torch.Tensor
    shift: torch.Tensor
    norm: torch.Tensor


def survey(a: torch.Tensor, in_fp16: bool) -> Frame:
    """Choose each matrix's frame from its lower triangle. Only fp16 needs a shift and a norm."""
    batch, n, _ = a.shape
    frame = Frame(*[empty_vector(a, batch, a.dtype) for _ in Frame._fields])
    _SURVEY.survey_matrices(a, *frame, batch, n, in_fp16)
    return frame


def settle(a: torch.Tensor, frame: Frame, values: torch.Tensor, rows: torch.Tensor) -> None:
    """Take `values` out of the frame; write them and the eigenvector `rows` of skipped matrices."""
    batch, n, _ = a.shape
    _SURVEY.settle_results(a, frame.scale, frame.shift, values, rows, batch, n, rows.shape[1])
