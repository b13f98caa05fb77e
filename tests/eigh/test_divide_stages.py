"""Each stage of tridiagonal divide and conquer, against the identity that defines it."""

import pytest
import torch

from popkit.kernels.common.loader import Library
from popkit.kernels.common.source import cuda_source

UNIT = 2.0**24


@pytest.fixture(scope="module")
def stages():
    return Library(cuda_source(__file__, "divide_stages.cu"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(7)


def on(device, *tensors):
    return [tensor.to(device) for tensor in tensors]


@pytest.mark.parametrize("coupling", [1.0, 1e-4, 0.0])
def test_leaves_diagonalise_the_torn_blocks(stages, device, coupling):
    d, e = torch.randn(96).round(), coupling * torch.randn(96)
    e[-1] = 0
    scale, pairs, planes = on(
        device, torch.zeros(1), torch.zeros(3, 32, 4), torch.zeros(2, 3, 32, 32).half()
    )
    stages.run_leaves(*on(device, d, e), scale, pairs, planes[0], planes[1], 3)

    q, pairs = planes.cpu().double().sum(0), pairs.cpu().double()
    tears = torch.where(torch.arange(96) % 32 == 31, e.abs(), 0)
    inner = e.view(3, 32)[:, :-1]
    blocks = (d - tears - tears.roll(1)).view(3, 32).diag_embed()
    blocks = (blocks + inner.diag_embed(1) + inner.diag_embed(-1)).double() * scale.item()
    assert (q @ blocks @ q.mT - pairs[..., 0].diag_embed()).abs().max() < 1e-5 * UNIT
    assert (q @ q.mT - torch.eye(32)).abs().max() < 2e-6
    assert (pairs[..., 0].diff() >= 0).all()
    assert (pairs[..., 1:3] - q[..., [0, -1]]).abs().max() < 1e-6


@pytest.mark.parametrize("spread", [3, 100_000])
def test_deflation_sorts_both_kinds_and_parts_equal_poles(stages, device, spread):
    split, size, tear, limit = 96, 224, -(2.0**20), 2.0**10
    pairs = torch.randn(size, 4) * 10 ** (-6 * torch.rand(size, 4))
    values = torch.randint(-spread, spread, (size,)).float()
    pairs[:, 0] = values = torch.cat([values[:split].sort()[0], values[split:].sort()[0]])
    outputs = on(device, *torch.zeros(2, size), *torch.zeros(2, size, dtype=torch.int32))
    stages.run_deflation(pairs.to(device), split, size, tear, limit, *outputs)
    poles, weights, rows, counts = on("cpu", *outputs)

    z = torch.cat([pairs[:split, 2], pairs[split:, 1]])
    coupled = 2**0.5 * abs(tear) * z.abs() > limit
    order = values.argsort(stable=True)
    solved, count = order[coupled[order]], int(coupled.sum())
    assert torch.equal(counts, coupled.cumsum(0) - coupled.int())
    assert rows.tolist() == solved.tolist() + order[~coupled[order]].tolist()
    steps = torch.arange(count)
    assert torch.equal(poles[:count], (values[solved] - steps).cummax(0)[0] + steps)
    assert torch.allclose(weights[:count], abs(tear) * z[solved] ** 2)


@pytest.mark.parametrize("count", [1, 2, 37, 256])
@pytest.mark.parametrize("gap_decades", [0, 5])
@pytest.mark.parametrize("weight_decades", [0, 5])
def test_roots_interlace_and_give_back_the_weights(
    stages, device, count, gap_decades, weight_decades
):
    rho = UNIT / 4
    poles = (10 ** (5 - gap_decades * torch.rand(count)) / 2).ceil().cumsum(0) - UNIT / 2
    z = 10 ** (-weight_decades * torch.rand(count))
    z *= 2**0.5 / z.norm()
    lists = torch.zeros(6, 256)
    lists[0, :count], lists[1, :count] = poles, rho * z**2
    lists = lists.to(device)
    stages.run_secular(*lists, count, rho, 2.0**-14)
    _, weights, origins, offsets, matched, slopes = lists[:, :count].cpu().double()

    distances = (poles.double() - origins[:, None]) - offsets[:, None]
    assert torch.equal(distances < 0, torch.ones(count, count).tril().bool())
    assert (matched / weights - 1).abs().max() < 2e-4
    assert ((weights / distances**2).sum(1) / slopes - 1).abs().max() < 3e-4
    u = torch.nn.functional.normalize(matched.sqrt() / distances, dim=1)
    assert (u @ u.T - torch.eye(count)).abs().max() < 3e-6


@pytest.mark.parametrize(("rows", "share"), [(64, 1.0), (96, 0.5), (352, 0.0), (608, 0.95)])
def test_product_applies_the_plan(stages, device, rows, share):
    split = rows // 64 * 32
    children = torch.randn(rows, rows - split).half()
    coupled = torch.rand(rows) < share
    roots, kept = int(coupled.sum()), (~coupled).nonzero()[:, 0]
    poles, weights, origins = torch.randn(rows), torch.randn(rows), 6 + torch.rand(roots)
    targets = torch.randperm(rows)

    terms, sources = torch.zeros(rows, 2), torch.arange(rows).int()
    for begin, end in (0, split), (split, rows):
        chosen = begin + coupled[begin:end].nonzero()[:, 0]
        sources[begin : begin + len(chosen)] = chosen
        terms[begin : begin + len(chosen)] = torch.stack([poles, weights], 1)[chosen]
    recipes = torch.zeros(rows, 4)
    recipes[:roots, 0], recipes[:roots, 1], recipes[:roots, 2] = origins, 3, -0.5
    recipes.view(torch.int16)[:, 6] = torch.cat([torch.full((roots,), -1), kept])
    recipes.view(torch.int16)[:, 7] = targets
    counts = torch.stack([coupled[:split].sum(), coupled[split:].sum()]).int()
    merged = torch.full((rows, rows), torch.nan, dtype=torch.float16, device=device)
    stages.run_product(*on(device, recipes, terms, sources, counts, children), merged, rows)

    u = torch.cat(
        [coupled * weights / ((poles - origins[:, None]) * 3 - 0.5), torch.eye(rows)[kept]]
    )
    expected = u @ torch.block_diag(children[:split, :split], children[split:]).float()
    pairs_transposed = expected.view(rows, -1, 4, 4, 2).transpose(2, 3).flatten(1)
    assert (merged.cpu()[targets] - pairs_transposed).abs().max() < 5e-3
