"""What heev and svd both promise: statuses, options, range, layouts and refusals."""

import pytest
import torch

from popkit.kernels.common.solvers import Status
from popkit.kernels.heev.entry import heev
from popkit.kernels.svd.entry import svd
from popkit.reference import heev as reference

pytestmark = [
    pytest.mark.parametrize("solve", [heev, svd]),
    pytest.mark.filterwarnings("ignore:matrices larger"),
]


def matrices(device, batch, n, case="dense", dtype="complex64"):
    return reference.generate_input(batch, n, 0, n, case, dtype, device=device)


def same(first, second):
    return all(torch.equal(x, y) for x, y in zip(first, second, strict=True))


@pytest.mark.parametrize("poison", [torch.nan, -torch.inf])
@pytest.mark.parametrize("n", [1, 3, 8, 20, 33, 65])
def test_a_bad_matrix_spoils_no_other(device, solve, n, poison):
    a = matrices(device, 3, n)
    clean = solve(a)
    a[1, -1, 0] = poison
    result = solve(a)
    assert result.status.tolist() == [Status.CONVERGED, Status.NON_FINITE_INPUT, Status.CONVERGED]
    assert all(factor[1].isnan().all() for factor in result[:-2])
    assert same((x[::2] for x in result), (x[::2] for x in clean))


@pytest.mark.parametrize("n", [3, 6, 11])
def test_a_result_does_not_depend_on_the_matrices_that_share_its_warp(device, solve, n):
    a = matrices(device, 19, n, "mixed")
    assert same(solve(a), (x.flip(0) for x in solve(a.flip(0))))


@pytest.mark.parametrize("order", ["descending", "1"])
@pytest.mark.parametrize("n", [7, 24, 33])
def test_the_same_bits_in_any_order_of_threads(device, solve, n, order, monkeypatch):
    a = torch.cat([matrices(device, 1, n, case) for case in ("dense", "repeated", "zero")])
    untouched, first = a.clone(), solve(a)
    monkeypatch.setenv("POPKIT_EMULATOR_ORDER", order)
    assert same(solve(a), first)
    assert torch.equal(a, untouched)


@pytest.mark.parametrize(("dtype", "exponent"), [("complex64", 110), ("float64", 1000)])
@pytest.mark.parametrize("n", [9, 65])
def test_scaling_by_a_power_of_two_only_scales_the_values(device, solve, n, dtype, exponent):
    a = matrices(device, 1, n, dtype=dtype)
    scales = [1.0, 2.0**exponent, 2.0**-exponent]
    values = solve(torch.cat([a * scale for scale in scales])).values
    for scaled, scale in zip(values, scales, strict=True):
        torch.testing.assert_close(scaled / scale, values[0])


@pytest.mark.parametrize(("dtype", "unit"), [(torch.float32, 2**-149), (torch.float64, 2**-1074)])
def test_subnormal_entries(device, solve, dtype, unit):
    a = torch.tensor([[5 * unit, 3 * unit], [3 * unit, 5 * unit]], dtype=dtype, device=device)
    assert sorted(solve(a).values.tolist()) == [2 * unit, 8 * unit]


@pytest.mark.parametrize("n", [4, 20, 65])
def test_values_only(device, solve, n):
    a = torch.cat([matrices(device, 1, n, case) for case in ("dense", "rankdef")])
    result = solve(a, values_only=True)
    assert sum(field is not None for field in result) == 3
    torch.testing.assert_close(result.values, solve(a).values, rtol=0, atol=n * 1e-5)


def test_a_loose_tolerance_takes_fewer_iterations_and_is_met(device, solve):
    a = matrices(device, 4, 14, dtype="complex128")
    tight, loose = solve(a), solve(a, tolerance=1e-3)
    assert not loose.status.any()
    assert loose.iterations.sum() < tight.iterations.sum()
    assert (loose.values - tight.values).abs().max() <= 1e-3 * tight.values.abs().max()
    assert same(solve(a, tolerance=0), tight)


def test_the_limit_is_reported_for_each_matrix(device, solve):
    a = torch.cat([matrices(device, 1, 8, case) for case in ("dense", "diagonal")])
    result = solve(a, max_iterations=1)
    assert result.status.tolist() == [Status.LIMIT_REACHED, Status.CONVERGED]
    assert result.iterations[0] == 1
    assert result.values.isfinite().all()


def test_any_layout_gives_the_same_result(device, solve):
    a = matrices(device, 6, 5)
    expected = solve(a)
    assert same(solve(a.mT.contiguous().mT), expected)
    assert same(solve(a.conj().resolve_conj().conj()), expected)
    assert same(solve(a.clone().requires_grad_()), expected)
    assert same(solve(a.view(2, 3, 5, 5)), (x.unflatten(0, (2, 3)) for x in expected))
    assert same(solve(a[4]), (x[4] for x in expected))


@pytest.mark.parametrize("shape", [(0, 4, 4), (0, 70, 70), (2, 0, 0)])
def test_empty_input(device, solve, shape):
    result = solve(torch.empty(shape, device=device))
    assert result.values.shape == shape[:2]
    assert result.status.tolist() == [Status.CONVERGED] * shape[0]


def test_the_vendor_route_says_so(device, solve):
    with pytest.warns(UserWarning, match="larger than 64x64 go to torch.linalg") as caught:
        solve(matrices(device, 1, 65))
    assert caught[0].filename == __file__


def test_refusals(device, solve):
    a = matrices(device, 1, 3)
    with pytest.raises(TypeError, match="not list"):
        solve([[1.0]])
    with pytest.raises(TypeError, match=r"not torch\.float16"):
        solve(a.real.half())
    with pytest.raises(ValueError, match=r"shape .* not \(3,\)"):
        solve(a[0, 0])
    with pytest.raises(ValueError, match="not on meta"):
        solve(a.to("meta"))
    for tolerance in (-1e-3, 1, torch.nan):
        with pytest.raises(ValueError, match="tolerance"):
            solve(a, tolerance=tolerance)
    with pytest.raises(ValueError, match="max_iterations"):
        solve(a, max_iterations=0)
