import json
import shutil

import pytest

from popkit.task.project import builtin_project
from popkit.tools.bundler.build import build_bundle, is_untouched_bundle
from popkit.tools.bundler.targets import targets_of, update

SHIPPED = [t for board in builtin_project().boards.values() for t in targets_of(board)]


def status(result):
    return result.exit_code, json.loads(result.stdout)["bundles"][0]["status"]


def append(path, text):
    path.write_text(path.read_text() + text)


def test_check_follows_the_sources_and_writes_nothing(project, popkit):
    assert status(popkit("bundle", "--check", "--json", "-")) == (1, "missing")
    assert status(popkit("bundle", "--json", "-")) == (0, "written")
    assert status(popkit("bundle", "--check", "--json", "-")) == (0, "fresh")
    append(project / "src/h.cuh", "// more\n")
    assert status(popkit("bundle", "--check", "--json", "-")) == (1, "stale")
    assert "more" not in (project / "out/eigh.py").read_text()
    assert status(popkit("bundle", "eigh", "--json", "-")) == (0, "written")


def test_a_moved_project_with_crlf_gives_the_same_bytes(project, popkit, monkeypatch):
    moved = shutil.copytree(project, project / "é dossier")
    for path in [*moved.rglob("*.*")]:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    popkit("bundle")
    monkeypatch.chdir(moved / "src")
    popkit("bundle")
    assert (moved / "out/eigh.py").read_bytes() == (project / "out/eigh.py").read_bytes()


@pytest.mark.parametrize("bundled_first", [False, True])
def test_a_file_that_a_person_wrote_or_edited_is_kept(bundled_first, project, popkit, write):
    write({"out/eigh.py": ""})
    if bundled_first:
        (project / "out/eigh.py").unlink()
        popkit("bundle")
    append(project / "out/eigh.py", "MINE = 1\n")
    assert status(popkit("bundle", "--json", "-")) == (1, "edited")
    assert (project / "out/eigh.py").read_text().endswith("MINE = 1\n")


def test_a_bundle_of_the_first_release_is_still_recognised():
    text = "#!POPCORN gpu B200\n# Checksum of the other lines: 369039a9f61998b9\nx = 1\n"
    assert is_untouched_bundle(text)
    assert not is_untouched_bundle(text.replace("x = 1", "x = 2"))


@pytest.mark.parametrize(
    ("file", "text", "place"),
    [
        ("src/h.cuh", "#include <ioStream>\n", "src/h.cuh:3"),
        ("src/k.cu", "// upstream\n", "src/k.cu:4"),
        ("src/solver.py", "import torch\ntorch.cuda.Event = None\n", "src/solver.py:6"),
    ],
)
def test_what_the_platform_would_refuse_is_named_in_the_sources(file, text, place, project, popkit):
    append(project / file, text)
    result = popkit("bundle")
    assert result.exit_code == 1 and f"{place}: error" in result.stdout
    assert not (project / "out").exists()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("entry: src/entry.py\n    gpu: b200", "leaderboard.yaml:5: error: the GPU 'b200'"),
        ("entry: gone.py", "leaderboard.yaml:4: boards.eigh.entry: no file"),
    ],
)
def test_a_fault_of_the_project_file_is_named_there(keys, words, project, popkit, write):
    write({"leaderboard.yaml": f"boards:\n  eigh:\n    bundle: out.py\n    {keys}\n"})
    assert words in popkit("bundle").output


def test_bad_input_exits_2(project, popkit):
    result = popkit("bundle", "eihg")
    assert result.exit_code == 2 and "did you mean 'eigh'" in result.stderr
    (project / "src/h.cuh").unlink()
    result = popkit("bundle")
    assert result.exit_code == 2 and "src/k.cu:2: cannot read src/h.cuh" in result.stderr


def test_the_loader_builds_for_the_headers_gpu(write, popkit):
    root = write(
        {
            "leaderboard.yaml": "boards:\n  mine: {gpu: A100, entry: e.py, bundle: b.py}\n",
            "e.py": "from popkit.kernels.common.loader import Library\ncustom_kernel = Library\n",
        }
    )
    assert popkit("bundle").exit_code == 0
    assert '_BOARD_ARCH = "80"' in (root / "b.py").read_text()


def test_a_clone_gives_the_same_bundle_under_a_popkit_installed_elsewhere(tmp_path):
    board = builtin_project().boards["svd"]
    root = board.origin.parent
    shutil.copytree(root / "kernels", tmp_path / "kernels")
    entry = board.entry.relative_to(root)
    ours, theirs = (build_bundle(base / entry, base, "svd", "A100") for base in (root, tmp_path))
    assert ours.text == theirs.text


@pytest.mark.parametrize("target", SHIPPED, ids=lambda t: f"{t.path.parent.name}/{t.path.name}")
def test_our_own_bundles_would_be_accepted(target):
    assert update(target, write=False).findings == []
