"""What the Cholesky entry promises besides accuracy, on each of its kernels."""

import math

import pytest
import torch
from cholesky_inputs import PATHS, make_matrix, on_gpu

from popkit.kernels.cholesky.entry import custom_kernel
from popkit.reference import cholesky


def dense(batch, n, device):
    return cholesky.generate_input(batch, n, 2, n, device=device)


@pytest.mark.parametrize(("batch", "n"), PATHS)
def test_the_same_input_gives_the_same_bits_in_a_fresh_tensor(batch, n, device, monkeypatch):
    a = dense(batch, n, device)
    a[1] = make_matrix("lowrank", n, 3, device)
    before = a.clone()
    first = custom_kernel(a)
    assert cholesky.check(a, first).passed
    for order in ("descending", "7"):
        monkeypatch.setenv("POPKIT_EMULATOR_ORDER", order)
        second = custom_kernel(a)
        assert torch.equal(first, second)
        assert first.data_ptr() != second.data_ptr()
    assert torch.equal(a, before)


@pytest.mark.parametrize(("batch", "n"), PATHS)
def test_the_upper_triangle_is_ignored(batch, n, device):
    a = dense(batch, n, device)
    spoiled = a + torch.full_like(a, math.nan).triu(1)
    assert torch.equal(custom_kernel(spoiled), custom_kernel(a))


def spoil(a, fault):
    n = len(a)
    match fault:
        case "negative first":
            a[0, 0] = -1
        case "negative last":
            a[-1, -1] = -1
        case "indefinite":
            a[n // 2, 0] = 10
        case "singular":
            a[n // 2], a[:, n // 2] = 0, 0
        case "nan":
            a[-1, n // 3] = math.nan
        case "inf below":
            a[-1, 0] = math.inf
        case "inf diagonal":
            a[n // 2, n // 2] = math.inf


FAULTS = [
    *["negative first", "negative last", "indefinite", "singular"],
    *["nan", "inf below", "inf diagonal"],
]


@pytest.mark.parametrize(("batch", "n"), PATHS)
def test_a_bad_matrix_gives_nan_for_itself_alone(batch, n, device):
    a = dense(max(batch, len(FAULTS) + 2), n, device)
    clean = custom_kernel(a)
    for index, fault in enumerate(FAULTS, start=1):
        spoil(a[index], fault)
    factor = custom_kernel(a)
    for index, fault in enumerate(FAULTS, start=1):
        assert factor[index, -1, -1].isnan(), fault
    assert not factor.triu(1).any()
    assert torch.equal(factor[0], clean[0])
    assert torch.equal(factor[len(FAULTS) + 1 :], clean[len(FAULTS) + 1 :])


@pytest.mark.parametrize("n", [4, 32, 64, 304, 320])
def test_strides_and_alignment_do_not_matter(n, device):
    a = dense(2, n, device)
    expected = custom_kernel(a)
    unaligned = torch.cat([a.new_zeros(1), a.flatten()])[1:].view_as(a)
    spread = a.repeat_interleave(2, dim=0)[::2]
    for view in (a.mT, unaligned, spread):
        assert torch.equal(custom_kernel(view), expected)
    assert torch.equal(custom_kernel(a[:1].expand_as(a))[1], expected[0])


@pytest.mark.parametrize("shape", [(0, 8, 8), (0, 100, 100), (0, 999, 999), (3, 0, 0)])
def test_empty_input_gives_empty_output(shape, device):
    assert custom_kernel(torch.empty(shape, device=device)).shape == shape


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [
        ((2, 4, 4), torch.float64, "dtype"),
        ((2, 4, 4), torch.float16, "dtype"),
        ((4, 4), torch.float32, "shape"),
        ((2, 4, 5), torch.float32, "shape"),
    ],
)
def test_wrong_input_is_named(shape, dtype, message, device):
    with pytest.raises((TypeError, ValueError), match=message):
        custom_kernel(torch.ones(shape, dtype=dtype, device=device))


@pytest.mark.parametrize(("batch", "n"), on_gpu((2_200_000, 32), (140_000, 128), (9000, 512)))
def test_batches_past_32_bit_offsets(batch, n, device):
    a = dense(4, n, device).repeat(batch // 4, 1, 1)
    assert cholesky.check(a[-4:], custom_kernel(a)[-4:]).passed


@pytest.mark.parametrize(
    ("batch", "n"),
    on_gpu((4096, 32), (64, 256), (9, 305), (99, 447), (640, 512), (2, 2048), (1, 16384)),
)
def test_little_extra_memory_and_no_wait_for_the_card(batch, n, device):
    a = torch.eye(n, device=device).repeat(batch, 1, 1)
    custom_kernel(a)
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    torch.cuda.set_sync_debug_mode("error")
    try:
        factor = custom_kernel(a)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.cuda.max_memory_allocated() - held - factor.nbytes <= 1.25 * a.nbytes
