"""What the eigh entry promises besides accuracy, on each of its paths."""

import pytest
import torch
from eigh_matrices import hard_matrices, on_gpu, two_tight_bands

from popkit.kernels.eigh.entry import custom_kernel
from popkit.reference import eigh

# One launch; the pipeline in fp32; in fp16; with long rows; with library products; spread; far.
PATHS = [9, 70, 225, *on_gpu(176, 512, 700, 1100, 2100, 4200)]


def dense(batch, n, device):
    return eigh.generate_input(batch, n, 1, n, device=device)


def same(first, second):
    return all(torch.equal(x, y) for x, y in zip(first, second, strict=True))


@pytest.mark.parametrize("n", PATHS)
def test_the_lower_triangle_alone_decides_the_bits_of_a_fresh_result(n, device):
    a = dense(2, n, device)
    a[1] = hard_matrices(n)["shuffled path laplacian"]
    before = a.clone()
    first = custom_kernel(a)
    second = custom_kernel(a + torch.full_like(a, torch.nan).triu(1))
    assert eigh.check(a, first).passed
    assert same(first, second)
    assert all(x.data_ptr() != y.data_ptr() for x, y in zip(first, second, strict=True))
    assert torch.equal(a, before)


@pytest.mark.parametrize("n", PATHS)
def test_extreme_diagonal_and_bad_matrices_share_a_batch(n, device):
    a = dense(7, n, device)
    a[0] *= 1e-30
    a[1] *= 1e30
    a[2] = a[2].diag().diag()
    a[3] = 0
    a[4, n - 1, 2], a[5, 3, 3], a[6, 1, 0] = torch.nan, torch.inf, -torch.inf
    q, values = custom_kernel(a)
    verdict = eigh.check(a[:4], (q[:4], values[:4]))
    assert verdict.passed and max(verdict.shares.values()) <= 0.5
    assert torch.equal(values[2], a[2].diag().sort().values)
    assert q[4:].isnan().all() and values[4:].isnan().all()


@pytest.mark.parametrize("n", [9, 70, *on_gpu(352)])
def test_the_ends_of_the_float_range(n, device):
    a = torch.zeros(2, n, n, device=device)
    a[0, 1, 0] = a[0, 0, 1] = 3e38
    a[1] = dense(1, n, device)[0] * 1e-38
    assert eigh.check(a, custom_kernel(a)).passed


@pytest.mark.parametrize("n", [8, 72, *on_gpu(352)])
def test_strides_and_alignment_do_not_matter(n, device):
    a = dense(2, n, device)
    expected = custom_kernel(a)
    unaligned = torch.cat([a.new_zeros(1), a.flatten()])[1:].view_as(a)
    for view in (a.mT, unaligned, a.repeat_interleave(2, dim=0)[::2]):
        assert same(custom_kernel(view), expected)


def test_a_size_past_the_limit_is_named(device):
    with pytest.raises(ValueError, match="at most 65504"):
        custom_kernel(torch.zeros((), device=device).expand(1, 65505, 65505))


@pytest.mark.parametrize("shape", [(0, 8, 8), (0, 999, 999), (3, 0, 0)])
def test_an_empty_batch_has_an_empty_decomposition(shape, device):
    q, values = custom_kernel(torch.empty(shape, device=device))
    assert (q.shape, values.shape) == (shape, shape[:2])


def test_a_wrong_dtype_or_shape_is_named(device):
    a = dense(2, 4, device)
    with pytest.raises(TypeError, match="float32"):
        custom_kernel(a.double())
    for wrong in (a[0], a[:, :3]):
        with pytest.raises(ValueError, match=r"\(batch, n, n\)"):
            custom_kernel(wrong)


@pytest.mark.gpu
@pytest.mark.parametrize(("batch", "n"), [(240_000, 96), (8400, 512)])
def test_the_last_matrices_of_a_batch_past_32_bit_offsets(batch, n, device):
    a = dense(4, n, device).repeat(batch // 4, 1, 1)
    a[-1] = hard_matrices(n)["path"]
    q, values = custom_kernel(a)
    assert eigh.check(a[-4:], (q[-4:], values[-4:])).passed


def assert_solved_on_probes(a, q, values):
    """For a matrix too large to check in double precision."""
    assert (values.diff() >= 0).all()
    probes = torch.randn(len(a), 8, device=a.device)
    images = q @ probes
    residuals = a @ images - q @ (values[:, None] * probes)
    assert residuals.norm() <= 0.01 * values.abs().max() * probes.norm()
    assert (q.T @ images - probes).norm() <= 0.001 * probes.norm()


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["refined", "diagonal"])
def test_one_matrix_past_32_bit_offsets(kind, device):
    torch.cuda.empty_cache()
    with torch.device(device):
        a = two_tight_bands(47_000, 0.3) if kind == "refined" else torch.randn(47_000).diag()
    q, values = custom_kernel(a[None])
    assert_solved_on_probes(a, q[0], values[0])


@pytest.mark.gpu
@pytest.mark.parametrize(("batch", "n"), [(40, 352), (640, 512), (60, 1024), (8, 2048), (1, 5000)])
def test_memory_stays_under_six_inputs_and_the_host_never_waits(batch, n, device):
    a = dense(batch, n, device)
    custom_kernel(a)
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    torch.cuda.set_sync_debug_mode("error")
    try:
        custom_kernel(a)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.cuda.max_memory_allocated() - held <= 6 * a.nbytes
