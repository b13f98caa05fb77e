"""Ordinary CUDA, without popkit's wrappers. Where there is a card, the first tests run on it."""

import pytest
import torch

from popkit.harness.emulator import not_emulable_cause
from popkit.kernels.common.loader import BuildError, Library
from popkit.kernels.common.source import cuda_source

emulated = pytest.mark.skipif(torch.cuda.is_available(), reason="tests the emulator's own limits")


@pytest.fixture(scope="module")
def library():
    return Library(cuda_source(__file__, "plain.cu"))


def test_chevrons_with_a_template_and_static_shared_memory(library, device):
    a = torch.arange(256.0, device=device).view(16, 16)
    out = torch.empty_like(a)
    library.transpose(a, out)
    assert torch.equal(out, a.T)


def test_extern_shared_arrays_are_the_same_memory(library, device):
    data = torch.arange(70.0, device=device)
    library.reverse(data, 70, 280)
    assert data.tolist() == list(range(138, -1, -2))


@pytest.mark.parametrize(("threads", "smem_bytes"), [(1025, 8192), (0, 0), (32, 65536)])
def test_invalid_launches_are_refused(library, device, threads, smem_bytes):
    with pytest.raises(RuntimeError, match="invalid"):
        library.reverse(torch.zeros(1025, device=device), threads, smem_bytes)


def test_cooperative_groups(library, device):
    data = torch.arange(320.0, device=device)
    expected = data - data.mean()
    library.center(data, torch.empty(1, device=device), 5)
    assert torch.equal(data, expected)


def test_blocks_that_spin_on_a_volatile_keep_their_own_shared_memory(library, device):
    turn, order = torch.zeros(2, 4, dtype=torch.int32, device=device)
    library.turns(turn, order, 4)
    assert order.tolist() == [3, 2, 1, 0]


def test_half_and_bfloat16(library, device):
    x = torch.linspace(-9, 11, 32, device=device)
    out = torch.empty(2, 32, device=device)
    library.narrow(x, out)
    assert torch.equal(out[0], (x.half().double() ** 2 + 3).half().float() / 2)
    assert torch.equal(out[1], x.bfloat16().float())


def test_wmma(library, device):
    a, b = (torch.arange(512.0, device=device) % 7).view(2, 16, 16)
    c = torch.empty_like(a)
    library.product(a.half(), b.half(), c)
    assert torch.equal(c, 2 * (a @ b.T + 1))


def test_products_with_an_fp32_result(device):
    a = torch.full((2, 8, 8), 300.0, dtype=torch.float16, device=device)
    c = torch.ones(2, 8, 8, device=device)
    assert (torch.bmm(a, a, out_dtype=torch.float32) == 720_000).all()
    assert (torch.mm(a[0], a[0], out_dtype=torch.float32) == 720_000).all()
    assert (torch.addmm(c[0], a[0], a[0], out_dtype=torch.float32, beta=2) == 720_002).all()
    torch.baddbmm(c, a, a, out_dtype=torch.float32, alpha=-1, out=c)
    assert (c == -719_999).all()


@emulated
@pytest.mark.parametrize(
    ("source", "libraries", "cause"),
    [
        ('#line 7 "k.cu"\n__global__ void k() { asm volatile("exit;"); }', [], "PTX at k.cu:7"),
        ("#include <cutlass/cutlass.h>", [], "no cutlass/cutlass.h"),
        ("#include <cusolverDn.h>", [], "no cusolverDn.h"),
        ("", ["cublas"], "no cublas"),
        ("void f() { cudaGraph_t graph; }", [], "no cudaGraph_t"),
        ("void f() { misspelt(); }", [], None),
    ],
)
def test_what_cannot_be_emulated_is_told_from_a_mistake(source, libraries, cause):
    with pytest.raises(BuildError) as caught:
        Library(source + '\nextern "C" int run() { return 0; }', libraries=libraries).run()
    found = not_emulable_cause(caught.value)
    assert found.endswith(cause) if cause else found is None


INLINE = """
#include <c10/cuda/CUDAException.h>
__global__ void twice_kernel(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }
torch::Tensor twice(torch::Tensor x) {
  TORCH_CHECK(x.is_cuda(), "not on the card");
  auto out = torch::empty_like(x);
  twice_kernel<<<1, x.numel()>>>(x.data_ptr<float>(), out.data_ptr<float>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}
"""


@emulated
def test_load_inline():
    from torch.utils.cpp_extension import load_inline

    declaration = "torch::Tensor twice(torch::Tensor x);"
    module = load_inline("popkit_test_twice", declaration, INLINE, functions=["twice"])
    assert module.twice(torch.arange(5.0)).tolist() == [0, 2, 4, 6, 8]
    with pytest.raises(RuntimeError, match="a block of"):
        module.twice(torch.zeros(2000))
