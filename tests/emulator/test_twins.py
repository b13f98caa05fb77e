"""Each wrapper against plain torch: on a card that tests the instruction, elsewhere its twin."""

import pytest
import torch

from popkit.kernels.common.loader import Library
from popkit.kernels.common.source import cuda_source

PLACES = [
    pytest.param("cuda", marks=pytest.mark.gpu),
    pytest.param(
        "cpu", marks=pytest.mark.skipif(torch.cuda.is_available(), reason="the card runs instead")
    ),
]


@pytest.fixture(scope="module", params=PLACES)
def run(request):
    """Calls a function on copies of CPU tensors, and copies the results back."""
    library = Library(cuda_source(__file__, "twins.cu"))

    def call(name, *arguments):
        moved = [x.to(request.param) if torch.is_tensor(x) else x for x in arguments]
        getattr(library, name)(*moved)
        for original, copy in zip(arguments, moved, strict=True):
            if torch.is_tensor(original):
                original.copy_(copy)

    return call


def normal(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape)))


def ints(*shape):
    return torch.zeros(*shape, dtype=torch.int32)


def cut_to_tf32(x):
    return (x.view(torch.int32) & -0x2000).view(torch.float32)


def test_products(run):
    a, bt, c = normal(16, 16), normal(8, 16), normal(4, 16, 8)
    start = c.double()
    run("products", a, bt, c)
    a16, b16 = a.half().double(), bt.half().double().T
    a32, b32 = cut_to_tf32(a).double(), cut_to_tf32(bt).double().T
    sums = start[:3] + torch.stack([a16 @ b16, a16[:, :8] @ b16[:8], a32[:, :8] @ b32[:8]])
    torch.testing.assert_close(c[:3].double(), sums, atol=4e-6, rtol=0)
    narrow = (start[3].half() + a16 @ b16).half().float()
    torch.testing.assert_close(c[3], narrow, atol=1e-5, rtol=1e-3)


def test_products_round_their_sum_towards_zero(run):
    a, bt, c = torch.zeros(16, 16), torch.zeros(8, 16), torch.ones(4, 16, 8)
    a[:, 0], bt[:, 0] = 2.0**-12, 1.5 * 2.0**-12  # Three quarters of the last place of 1.
    run("products", a, bt, c)
    assert (c == 1).all()


@pytest.mark.parametrize("count", [1, 2, 4])
def test_tile_moves(run, count):
    tiles = normal(count, 8, 8).half()
    out = torch.zeros(5, count, 8, 8).half()
    run("tiles", tiles, out, count)
    assert torch.equal(out, torch.stack([tiles, tiles.mT, tiles, tiles.mT, tiles.mT]))


def test_scalars_and_reductions(run):
    x, out = normal(32).exp(), torch.zeros(10, 32)
    x[5] = 1 + 2.0**-11  # A tie: tf32 rounds it away from zero, fp16 to even.
    run("scalars", x, out)
    torch.testing.assert_close(out[:3], torch.stack([1 / x, x**-0.5, x**0.5]), atol=0, rtol=4e-7)
    assert torch.equal(out[3], cut_to_tf32((x.view(torch.int32) + 0x1000).view(torch.float32)))
    assert torch.equal(out[4], x.half().float())
    torch.testing.assert_close(out[5], x, atol=0, rtol=2.0**-21)
    torch.testing.assert_close(out[6], x.view(4, 8).sum(1).repeat_interleave(8))
    assert (out[[7, 9]] == x.max()).all()
    assert torch.equal(out[8], x.view(8, 4).amin(1).repeat_interleave(4))


def test_first_guesses_in_double_precision(run):
    x, out = (100 * normal(32).double()).exp(), torch.zeros(2, 32, dtype=torch.float64)
    run("guesses", x, out)
    torch.testing.assert_close(out, torch.stack([1 / x, x**-0.5]), atol=0, rtol=2.0**-18)


def test_subnormals_flush_and_nan_spreads(run):
    x, out = torch.ones(32), torch.zeros(10, 32)
    x[:4] = torch.tensor([1e-40, 3e38, torch.nan, -7])
    run("scalars", x, out)
    assert out[:3, 0].tolist() == [torch.inf, torch.inf, 0]
    assert out[0, 1] == 0
    assert (out[7] == x[1]).all()
    assert out[9].isnan().all()


def test_warp_intrinsics(run):
    x = [7 * i * i % 101 for i in range(32)]
    out = ints(12, 32)
    run("lanes", torch.tensor(x, dtype=torch.int32), out)
    expected = [
        [
            x[i // 8 * 8 + (i + 3) % 8],
            x[i - 3 if i % 16 >= 3 else i],
            x[i + 3 if i % 16 < 13 else i],
            x[i ^ 9 if i & 8 else i],
            x[i ^ 1],
            x[17] if i >= 16 else -1,
            sum((v % 2) << j for j, v in enumerate(x)),
            sum((v % 3 == x[i] % 3) << j for j, v in enumerate(x)),
            sum(x),
            -max(x),
            sum(v % 2 for v in x),
            0xFF000000 | (255 - x[i]) << 8 | x[i],
        ]
        for i in range(32)
    ]
    assert torch.equal(out.T, torch.tensor(expected).int())


def test_asynchronous_copies(run):
    words, out = torch.arange(1, 129, dtype=torch.int32), ints(5, 128)
    run("copies", words, out)
    kept = (torch.arange(4) < torch.arange(32)[:, None] % 5).flatten()
    assert torch.equal(out, torch.stack([words, words, words, words * kept, words]))


def test_named_barriers(run):
    out = ints(9)
    run("handover", out, 9)
    assert out.tolist() == [i * i for i in range(9)]


@pytest.mark.parametrize("cluster", [2, 5, 16])
def test_cluster_messages(run, cluster):
    out = ints(2, cluster, 12)
    run("ring", out, 2 * cluster, cluster)
    assert (out == torch.arange(2 * cluster).view(2, cluster, 1).roll(1, 1)).all()


def test_blocks_poll_each_other(run):
    slots, finished = ints(12, 8), ints(1)
    run("relay", slots, finished, 12)
    assert slots[:, 3].tolist() == list(range(12, 0, -1))
    assert finished.item() == 12


def test_groups_of_warps_with_their_own_registers_and_barrier(run):
    out = ints(256)
    run("rotate", out, 5)
    assert out.tolist() == [(i + 5 * 33) % 256 for i in range(256)]
