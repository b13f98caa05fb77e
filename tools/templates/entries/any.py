"""A starting point: the problem's own reference, which passes.

multiply.py shows how a kernel is built and called. Turn it into this problem's kernel, and call
that here in place of `ref_kernel`.
"""

import multiply  # noqa: F401

from reference import ref_kernel  # noqa: TID251
from task import input_t, output_t


def custom_kernel(data: input_t) -> output_t:
    return ref_kernel(data)
