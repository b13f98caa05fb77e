"""The example of docs/new-problem.md works as it is printed."""

import re
import subprocess
import sys
from pathlib import Path

import popkit

PAGE = Path(__file__).parents[2] / "docs" / "new-problem.md"


def test_the_example_bundles_and_passes(tmp_path):
    for text, name in re.findall(r"```\w+\n(# (\S+)\n.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    subprocess.run([sys.executable, "-m", "popkit", "bundle", "inverse"], cwd=tmp_path, check=True)
    run = popkit.test(tmp_path / "submissions" / "inverse.py", tests_only=True)
    assert run.passed
    assert [set(case.shares) for case in run.cases] == [{"inverse"}] * 2
