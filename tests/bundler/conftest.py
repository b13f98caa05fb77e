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
