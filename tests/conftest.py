"""Runs the kernels on the card where there is one, and under the emulator elsewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from popkit.harness import worker
from popkit.harness.emulator import activate

HAS_GPU = torch.cuda.is_available()

if not HAS_GPU:
    activate()


def pytest_collection_modifyitems(items):
    if HAS_GPU:
        return
    for item in items:
        if item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture(scope="session")
def device():
    return "cuda" if HAS_GPU else "cpu"


@pytest.fixture(autouse=True)
def private_settings(tmp_path_factory, monkeypatch):
    """Keep the tests apart from the developer's own history and checkout of problems."""
    monkeypatch.setenv("POPKIT_HISTORY", str(tmp_path_factory.mktemp("history")))
    monkeypatch.delenv("POPKIT_PROBLEMS", raising=False)


@pytest.fixture
def no_gpu(monkeypatch):
    """Child processes find no card."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def fake_card(no_gpu, monkeypatch, tmp_path):
    """Child processes find a card with a made-up clock. Gives the file of what they did."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "commands"), prepend=":")
    monkeypatch.setenv("FAKE_CARD_LOG", str(tmp_path / "card.log"))
    monkeypatch.setattr(worker, "CHILD_MODULE", "fake_card")
    return tmp_path / "card.log"


@pytest.fixture(params=["memcheck", "racecheck"])
def sanitize(request):
    """Runs a script, given the tool's name, under each tool. Gives the lines that show faults."""
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    tool = request.param

    def run(script, *arguments):
        options = [f"--tool={tool}", "--print-limit=0"]
        command = ["compute-sanitizer", *options, sys.executable, script, tool, *arguments]
        environment = {**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
        print(done.stdout)
        _, *reports, summary = re.findall(r"^=+ +(\S.*)", done.stdout, re.MULTILINE)
        assert done.returncode == 0 and "SUMMARY" in summary
        assert reports or "SUMMARY: 0 " in summary
        # racecheck reports races inside cuBLAS, and fails if it is told to skip those kernels.
        return [line for line in reports if " access at nvjet_" not in line]

    return run
