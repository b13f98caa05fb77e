"""Runs the kernels on the card where there is one, and under the emulator elsewhere."""

import pytest
import torch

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
def private_history(tmp_path_factory, monkeypatch):
    """Keep the tests' runs out of the developer's own history."""
    monkeypatch.setenv("POPKIT_HISTORY", str(tmp_path_factory.mktemp("history")))
