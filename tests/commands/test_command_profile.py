"""`popkit profile --ncu` against a stand-in; test_on_the_card.py has the real profiler."""

import pytest
from command_helpers import popkit, toy_project, toy_submission, write

STAND_IN = """\
#!/bin/sh
echo "ncu $*"
until [ "$1" = --export ]; do shift; done
shift 2
"$@"
echo "$LAST_WORDS"
"""
MARKS = """
torch.cuda.profiler.start = lambda: fake_card.log("start")
torch.cuda.profiler.stop = lambda: fake_card.log("stop")
"""


@pytest.fixture
def file(tmp_path, fake_card, monkeypatch):
    toy_project(tmp_path)
    write(tmp_path / "bin" / "ncu", STAND_IN).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    file = toy_submission(tmp_path / "a.py", 0)
    return write(file, file.read_text() + MARKS)


def test_ncu_sees_one_call_and_nothing_else(file, fake_card, monkeypatch):
    monkeypatch.setenv("LAST_WORDS", "Duration 1.5 us")
    result = popkit("profile", file, "--ncu", "--case", 0)
    assert result.exit_code == 0 and "Duration 1.5 us" in result.stdout
    assert "--profile-from-start off" in result.stdout and "--clock-control none" in result.stdout
    assert fake_card.read_text().endswith("generate 100\ncall a\nstart\ncall a\nstop\n")


def test_an_error_of_ncu_is_passed_on(file, monkeypatch):
    monkeypatch.setenv("LAST_WORDS", "==ERROR== ERR_NVGPUCTRPERM")
    result = popkit("profile", file, "--ncu", "--case", 0)
    assert result.exit_code == 2 and "ERR_NVGPUCTRPERM" in result.stderr


def test_ncu_takes_one_case(file):
    assert "pick it with --case" in popkit("profile", file, "--ncu").stderr
