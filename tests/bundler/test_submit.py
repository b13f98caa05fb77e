"""`popkit submit`, against a stand-in: PATH holds nothing else, so nothing can be sent."""

import json
import sys

import pytest

from popkit.task.project import builtin_project

STAND_IN = """#!{python}
import json, pathlib, sys
pathlib.Path("called.json").write_text(json.dumps(sys.argv[1:]))
print("queued \\x1b[2J", file=sys.stderr)
print({output!r})
sys.exit({status})
"""


def run(mode, passed=True, secret=False):
    return {"mode": mode, "passed": passed, "secret": secret, "runner": "B200", "score": "0.0033"}


def answer(*runs, done=True):
    result = json.dumps({"submission_id": 7, "done": done, "runs": runs}, indent=2)
    return f"\nGeomean score (public) on B200: 0.0033 s\n{result}"


@pytest.fixture
def platform(project, popkit, write, monkeypatch):
    popkit("bundle")
    monkeypatch.setenv("PATH", str(project / "bin"))

    def reply(output, status=0):
        write({"bin/popcorn": STAND_IN.format(python=sys.executable, output=output, status=status)})
        (project / "bin/popcorn").chmod(0o755)

    return reply


def test_a_pass(platform, project, popkit):
    platform(answer(run("leaderboard"), run("leaderboard", secret=True)))
    result = popkit("submit", "out/eigh.py", "--mode", "leaderboard", "--json", "-")
    assert result.exit_code == 0
    assert json.loads(result.stdout)["result"]["submission_id"] == 7
    assert "3.300 ms" in result.stderr and "\x1b" not in result.stderr
    flags = ["--leaderboard=eigh", "--gpu=B200", "--mode=leaderboard", "--no-tui"]
    called = json.loads((project / "called.json").read_text())
    assert called == ["submit", str(project / "out/eigh.py"), *flags]


@pytest.mark.parametrize(
    ("mode", "output", "status", "reason"),
    [
        ("test", answer(run("test", passed=False)), 0, "public test run failed"),
        ("leaderboard", answer(run("leaderboard"), run("test", False, True)), 0, "secret test run"),
        ("leaderboard", answer(run("leaderboard")), 0, "no secret leaderboard run"),
        ("test", answer(), 0, "no public test run"),
        ("test", answer(run("test"), done=False), 0, "not finished"),
        ("test", "{ not JSON", 0, "printed no result"),
        ("test", answer(run("test")), 1, "exited with status 1"),
    ],
)
def test_anything_short_of_a_pass_exits_1(mode, output, status, reason, platform, popkit):
    platform(output, status)
    result = popkit("submit", "out/eigh.py", "--mode", mode)
    assert result.exit_code == 1 and reason in result.stdout


@pytest.mark.parametrize(
    ("files", "path", "reason"),
    [
        ({"src/h.cuh": "// changed\n"}, "out/eigh.py", "sources have changed"),
        ({"a.py": "#!POPCORN leaderboard eigh\n# stream\n"}, "a.py", "banned-word"),
    ],
)
def test_a_stale_or_refused_file_is_not_sent(files, path, reason, platform, popkit, write):
    platform(answer(run("test")))
    root = write(files)
    result = popkit("submit", path)
    assert result.exit_code == 1 and reason in result.stdout
    assert not (root / "called.json").exists()


@pytest.mark.parametrize("name", [n for n, b in builtin_project().boards.items() if not b.hosted])
def test_a_local_board_is_not_sent(name, platform, popkit, write):
    platform(answer(run("test")))
    root = write({"a.py": f"#!POPCORN leaderboard {name}\n"})
    result = popkit("submit", "a.py")
    assert result.exit_code == 2 and "does not host" in result.stderr
    assert not (root / "called.json").exists()


def test_a_missing_popcorn_is_named(platform, popkit):
    result = popkit("submit", "out/eigh.py")
    assert result.exit_code == 2 and "not on PATH" in result.stderr
