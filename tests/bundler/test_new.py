"""`popkit new` and `popkit doctor`."""

import json
import platform

import pytest

from popkit.tools import api

ON_A_CARD = [pytest.param(name, marks=pytest.mark.gpu) for name in ("cutlass", "triton")]


@pytest.mark.parametrize("template", ["cuda", "cutlass", "triton", "torch"])
def test_each_template_is_bundled_and_acceptable(template, popkit, tmp_path, monkeypatch):
    assert popkit("new", "cholesky", "--template", template).exit_code == 0
    monkeypatch.chdir(tmp_path / "cholesky")
    assert popkit("bundle", "--check").exit_code == 0
    report = json.loads(popkit("lint", "submissions/cholesky.py", "--json", "-").stdout)
    assert report["findings"] == []


@pytest.mark.parametrize("board", ["eigh", "cholesky"])
@pytest.mark.parametrize("template", ["cuda", "torch", *ON_A_CARD])
def test_each_template_passes(board, template, popkit, tmp_path):
    popkit("new", board, "--template", template)
    spec = "batch: 2; n: 67; cond: 1; seed: 5"
    assert api.test(tmp_path / board / f"submissions/{board}.py", specs=[spec]).passed


def test_a_project_for_a_problem_folder_finds_it_again(write, popkit, monkeypatch):
    root = write(
        {
            "problems/sort_py/task.yml": "files:\n- {name: submission.py, source: '@SUBMISSION@'}\n"
            "config: {main: eval.py}\ngpus: [L4]\n"
        }
    )
    assert popkit("new", "sort", "--problem", "problems/sort_py").exit_code == 0
    monkeypatch.chdir(root / "sort")
    board = api.board_for("submissions/sort.py")
    assert (board.gpu, board.evaluator.folder) == ("L4", root / "problems/sort_py")


def test_a_problem_with_entry_points_of_its_own_starts_from_its_starter(write, popkit):
    starter = "cross_entropy_forward = cross_entropy_backward = print\n"
    root = write({"loss/task.yml": "files: []\nconfig: {}\n", "loss/submission.py": starter})
    assert popkit("new", "loss", "mine", "--problem", "loss").exit_code == 0
    assert (root / "mine/submissions/loss.py").read_text().endswith(starter)


@pytest.mark.parametrize("mine", ["submissions/eigh.py", "kernels/multiply.cu", "kernels"])
def test_nothing_is_written_if_one_file_is_in_the_way(mine, write, popkit):
    root = write({mine: "mine"})
    result = popkit("new", "eigh", ".")
    assert result.exit_code == 2 and f"{mine} exists" in result.stderr
    assert [path.read_text() for path in root.rglob("*") if path.is_file()] == ["mine"]


@pytest.mark.parametrize(("card", "status"), [("NVIDIA B200", "same"), ("NVIDIA L4", "differs")])
def test_doctor_compares_with_the_runner(card, status, write, popkit, monkeypatch):
    root = write(
        {
            "bin/nvidia-smi": f"#!/bin/sh\necho {card}\n",
            "bin/nvcc": "#!/bin/sh\necho NVIDIA compiler, release 13.3, V13.3.0\n",
        }
    )
    for program in (root / "bin").iterdir():
        program.chmod(0o755)
    monkeypatch.setenv("PATH", str(root / "bin"))
    items = {i["name"]: i for i in json.loads(popkit("doctor", "--json", "-").stdout)["items"]}
    assert [items[name]["status"] for name in ("GPU", "nvcc", "g++")] == [status, "same", "missing"]
    assert items["Python"]["here"] == platform.python_version()
