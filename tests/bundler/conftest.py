import pytest
from click.testing import CliRunner

from popkit.tools.cli import main


@pytest.fixture
def write(tmp_path):
    """Writes {relative path: text or bytes} into the test's folder, and returns the folder."""

    def write(files):
        for name, content in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path

    return write


@pytest.fixture
def popkit(tmp_path, monkeypatch):
    """Runs the command line, in this process, in the test's folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def project(write):
    """A small project for the eigh board, not yet bundled."""
    return write(
        {
            "leaderboard.yaml": "boards:\n  eigh: {entry: src/entry.py, bundle: out/eigh.py}\n",
            "src/entry.py": "from solver import custom_kernel\n",
            "src/solver.py": "from popkit.kernels.common.source import cuda_source\n"
            "SOURCE = cuda_source(__file__, 'k.cu')\n"
            "def custom_kernel(data):\n    return solve(SOURCE, data)\n",
            "src/k.cu": '// one\n#include "h.cuh"\n// three\n',
            "src/h.cuh": "#pragma once\n// two\n",
        }
    )
