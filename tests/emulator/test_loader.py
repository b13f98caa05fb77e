"""The loader's cache, locking and calling convention."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import nullcontext

import pytest
import torch

from popkit.kernels.common import loader
from popkit.kernels.common.checks import require_matrices
from popkit.kernels.common.loader import BuildError, Library, finish_builds
from popkit.kernels.common.source import cuda_source

UNIT = """
#include <cstdint>
// extern "C" int store(int decoy)
extern "C" int store(double* out, const float* /* may be null, */ absent, int64_t big,
                     float small, const unsigned long long huge, bool flag) {
  out[0] = absent == nullptr, out[1] = big, out[2] = small, out[3] = huge, out[4] = flag;
  return 0;
}
extern "C" int refuse(void) { return cudaErrorInvalidValue; }
extern "C" int by_value(dim3 grid) { return 0; }
"""


@pytest.fixture(scope="module")
def library():
    return Library(UNIT)


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """A compiler that logs its calls, writes half a file, and stalls while `stall` exists."""
    script = tmp_path / "nvcc"
    script.write_text(
        f'#!/bin/sh\ncd "{tmp_path}"\n[ "$1" = --version ] && exec cat version\n'
        'echo half > "$3"; echo "$@" >> calls\n'
        'while [ -e stall ]; do sleep 0.02; done\necho whole > "$3"\n'
    )
    script.chmod(0o755)
    (tmp_path / "version").write_text("1")
    (tmp_path / "calls").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("POPKIT_CACHE", str(tmp_path))
    return tmp_path


def calls(compiler):
    return (compiler / "calls").read_text().splitlines()


def published(compiler):
    return [path.read_text() for path in compiler.glob("kernels/*.so")]


def wait_for_a_call(compiler):
    deadline = time.monotonic() + 120
    while not calls(compiler):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_arguments_take_the_declared_types(library):
    out = torch.zeros(5, dtype=torch.float64)
    library.store(out, None, -(2**40), 0.5, 2**63, True)
    assert out.tolist() == [1, -(2**40), 0.5, 2**63, 1]


def test_with_several_cards_a_call_selects_its_tensors(monkeypatch):
    library, selected = Library(UNIT), []
    out = torch.zeros(5, dtype=torch.float64)
    out.get_device = lambda: 1
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "device", lambda index: nullcontext(selected.append(index)))
    library.store(out, None, 0, 0, 0, True)
    assert (selected, out[4]) == ([1], 1)


def test_misuse_is_named(library):
    with pytest.raises(RuntimeError, match="refuse: CUDA error 1: "):
        library.refuse()
    with pytest.raises(TypeError, match="takes 6 arguments, not 1"):
        library.store(None)
    with pytest.raises(TypeError, match="cannot pass `dim3 grid`"):
        library.by_value(1)
    with pytest.raises(AttributeError, match='no extern "C" int absent'):
        library.absent()


def test_a_compile_error_names_the_original_file(tmp_path):
    (tmp_path / "part.cuh").write_text("\n\nint broken = undeclared;\n")
    (tmp_path / "whole.cu").write_text('#include "part.cuh"\n')
    Library(cuda_source(str(tmp_path / "x.py"), "whole.cu"))
    with pytest.raises(BuildError, match=r"part\.cuh[:(]3\b"):
        finish_builds()
    finish_builds()


def test_the_key_covers_source_flags_compiler_and_card(compiler, monkeypatch):
    def builds(source, **options):
        before = len(calls(compiler))
        Library(source, **options)
        finish_builds()
        return len(calls(compiler)) - before

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert [builds("a"), builds("a"), builds("b"), builds("a", flags=["-DX"])] == [1, 0, 1, 1]
    assert "code=sm_100a" in calls(compiler)[-1]
    (compiler / "version").write_text("2")
    loader._nvcc_version.cache_clear()  # As in a new process.
    assert builds("a") == 1
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    assert builds("a") == 1
    assert "code=sm_90a" in calls(compiler)[-1]


def test_a_unit_is_built_once_and_published_whole(compiler):
    (compiler / "stall").touch()
    try:
        Library("a"), Library("a")
        wait_for_a_call(compiler)
        assert published(compiler) == []
    finally:
        (compiler / "stall").unlink()
    finish_builds()
    assert (len(calls(compiler)), published(compiler)) == (1, ["whole\n"])


def test_a_killed_build_blocks_nobody(compiler):
    (compiler / "stall").touch()
    program = f"from {loader.__name__} import *; Library('a'); finish_builds()"
    with subprocess.Popen([sys.executable, "-c", program], start_new_session=True) as child:
        try:
            wait_for_a_call(compiler)
        finally:
            os.killpg(child.pid, signal.SIGKILL)
    (compiler / "stall").unlink()
    Library("a")
    finish_builds()
    assert (len(calls(compiler)), published(compiler)) == (2, ["whole\n"])


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    with pytest.raises(BuildError, match="install the CUDA toolkit"):
        Library("a")


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda a: a.tolist(), TypeError, "torch.Tensor, not list"),
        (lambda a: a.double(), TypeError, "not torch.float64"),
        (lambda a: a.to_sparse(), TypeError, "dense"),
        (lambda a: a[0], ValueError, r"not \(3, 3\)"),
        (lambda a: a[:, :2], ValueError, r"\(batch, n, n\)"),
        (lambda a: a.to("meta"), ValueError, "not on meta"),
    ],
)
def test_require_matrices(device, make, error, words):
    a = torch.zeros(2, 3, 3, device=device)
    require_matrices(a.mT)
    require_matrices(a[:0, :2], square=False)
    with pytest.raises(error, match=words):
        require_matrices(make(a))
