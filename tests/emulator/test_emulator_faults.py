"""The emulator finds planted faults, and names their lines."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from popkit.harness import emulator
from popkit.kernels.common.loader import Library
from popkit.kernels.common.source import cuda_source

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="these would fault a real card")

SOURCE = Path(__file__).with_name("faults.cu")
ORDERS = ["ascending", "descending", "1"]


@pytest.fixture(scope="module")
def library():
    return Library(cuda_source(__file__, "faults.cu"))


def planted(comment):
    """The fault's number, and its place as a report gives it."""
    lines = SOURCE.read_text().splitlines()
    (index,) = [i for i, line in enumerate(lines) if line.endswith(f"// {comment}")]
    return int(lines[index].split()[1].rstrip(":")), f"faults.cu:{index + 1}"


@pytest.mark.parametrize(
    ("comment", "words"),
    [
        ("misaligned vector", "misaligned address"),
        ("wild pointer", "illegal address"),
        ("ldmatrix overrun", "outside shared memory"),
        ("misaligned copy", "misaligned address: cp.async"),
        ("fresh mbarrier", "before it is initialised"),
        ("endless poll", "64 threads wait at a polling loop"),
        ("split barrier", "deadlock"),
        ("split warp", "32 threads wait at __syncthreads"),
    ],
)
def test_a_fault_is_an_error_with_its_line(library, comment, words):
    number, place = planted(comment)
    with pytest.raises(RuntimeError, match=words) as caught:
        library.fault(number, torch.zeros(64), 64)
    assert place in str(caught.value)
    emulator.synchronize()


@pytest.mark.parametrize("kind", ["static", "dynamic"])
def test_writes_outside_shared_memory_show_without_sanitizers(library, kind):
    with pytest.raises(RuntimeError, match=f"outside its 256 bytes of {kind} shared memory"):
        library.fault(planted(f"{kind} write")[0], torch.zeros(64), 64)


def test_fresh_memory_is_nan(library):
    data = torch.zeros(64)
    library.fault(planted("static read")[0], data, 64)
    assert data.isnan().all()
    assert torch.empty(5).isnan().all()


def test_a_fault_that_the_caller_ignores_is_raised_later(library):
    library.unchecked_fault(planted("wild pointer")[0], torch.zeros(64), 64)
    with pytest.raises(RuntimeError, match="CUDA error: illegal address"):
        emulator.synchronize()
    emulator.synchronize()


def rotates_correctly(library, omitted):
    data = torch.arange(128, dtype=torch.int32)
    expected = data.roll(-32).view(64, 2).flip(1).flatten().flip(0)
    library.rotate(data, omitted)
    return torch.equal(data, expected)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("omitted", [0, 1, 2, 3, 4, 6])
def test_a_missing_synchronisation_changes_the_result(library, monkeypatch, order, omitted):
    monkeypatch.setenv("POPKIT_EMULATOR_ORDER", order)
    assert rotates_correctly(library, omitted) == (omitted == 0)


def test_some_races_need_a_particular_order(library, monkeypatch):
    outcomes = set()
    for order in ORDERS:
        monkeypatch.setenv("POPKIT_EMULATOR_ORDER", order)
        outcomes.add(rotates_correctly(library, 5))
    assert outcomes == {True, False}


def test_a_peer_must_not_have_exited(library, monkeypatch):
    monkeypatch.setenv("POPKIT_EMULATOR_ORDER", "descending")
    with pytest.raises(RuntimeError, match="block 0 of the cluster has exited"):
        library.late()


def test_only_resident_blocks_can_wait_for_each_other(library, monkeypatch):
    monkeypatch.setenv("POPKIT_EMULATOR_SMS", "3")
    library.meet(torch.zeros(1, dtype=torch.int32), 3, True)
    with pytest.raises(RuntimeError, match="cooperative grid of 4 blocks, where 3 fit"):
        library.meet(torch.zeros(1, dtype=torch.int32), 4, True)
    with pytest.raises(RuntimeError, match="deadlock, with 3 blocks resident"):
        library.meet(torch.zeros(1, dtype=torch.int32), 4, False)


# Each fault ends its process, so each runs in a fork: importing torch under ASan is slow.
SANITIZED = """
import os, sys, torch
from popkit.harness.emulator import activate
activate()
from popkit.kernels.common.loader import Library
from popkit.kernels.common.source import cuda_source
library = Library(cuda_source(sys.argv[1], "faults.cu"))
library.rotate(torch.arange(128, dtype=torch.int32), 0)
for number in sys.argv[2:]:
    print("next fault", file=sys.stderr, flush=True)
    if os.fork() == 0:
        library.fault(int(number), torch.zeros(64), 64)
        os._exit(0)
    assert os.wait()[1] != 0
"""


def test_sanitizers_name_the_line_of_each_overrun():
    comments = [f"{x} {y}" for x in ("static", "dynamic", "global") for y in ("read", "write")]
    faults = dict(map(planted, [*comments, "overflow"]))
    done = subprocess.run(
        [sys.executable, "-c", SANITIZED, __file__, *map(str, faults)],
        env=os.environ | emulator.sanitizer_environment(),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    clean, *reports = done.stderr.split("next fault")
    assert "Sanitizer" not in clean
    for place, report in zip(faults.values(), reports, strict=True):
        assert place in report


def test_sanitizing_needs_its_environment(monkeypatch):
    monkeypatch.setenv("POPKIT_EMULATOR", "sanitize")
    with pytest.raises(RuntimeError, match="sanitizer_environment"):
        emulator.activate()
