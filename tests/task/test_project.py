"""leaderboard.yaml, spec lines and the choice of cases."""

from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from popkit.task.cases import select_cases
from popkit.task.errors import InputError
from popkit.task.project import builtin_project, find_board, load_project
from popkit.task.spec import format_spec, parse_spec, with_secret

PROJECT = "version: 1\nboards:\n  eigh:\n    entry: src/é n.py\n    bundle: out.py\n"


def load(tmp_path, content):
    file = tmp_path / "leaderboard.yaml"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_project(file)


def test_the_built_in_boards_are_whole():
    boards = builtin_project().boards
    assert [len(boards[name].tests) for name in ("eigh", "cholesky")] == [39, 17]
    assert [len(boards[name].benchmarks) for name in ("eigh", "cholesky")] == [13, 15]
    for board in boards.values():
        files = (board.task, board.reference, board.entry, board.bundle, board.baseline)
        assert all(file.is_file() for file in files), board.name


def test_an_entry_inherits_the_problem_but_not_the_sources(tmp_path):
    board, ours = load(tmp_path, PROJECT).boards["eigh"], builtin_project().boards["eigh"]
    assert (board.tests, board.reference, board.baseline) == (
        ours.tests,
        ours.reference,
        ours.baseline,
    )
    assert (board.entry, board.baseline_entry) == (tmp_path / "src/é n.py", None)
    assert find_board("eigh", near=tmp_path / "src" / "deep") == board


@pytest.mark.parametrize(
    "saved",
    [
        PROJECT.encode("utf-8-sig"),
        PROJECT.encode("utf-16"),
        PROJECT.replace("\n", " \r\n").encode(),
    ],
    ids=["byte-order mark", "UTF-16", "CRLF"],
)
def test_files_as_people_save_them(tmp_path, saved):
    assert load(tmp_path, saved) == load(tmp_path, PROJECT)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PROJECT + "    bundel: x\n", ":6: boards.eigh.bundel: unknown key; did you mean 'bundle'"),
        (PROJECT + "    entry: x\n", ":6: boards.eigh.entry: given twice"),
        (PROJECT + "    hosted: maybe\n", ":6: boards.eigh.hosted: expected true or false"),
        (PROJECT + "    timeouts: {test: -1}\n", ":6: boards.eigh.timeouts.test: expected a whole"),
        (PROJECT + "    ranking_by: best\n", ":6: boards.eigh.ranking_by: 'best' is unknown"),
        (
            PROJECT + "    tests:\n    - {n: 1}\n    - {n: 1.5}\n",
            ":8: boards.eigh.tests[1]: cannot",
        ),
        (PROJECT + "    tests: [{seed: 010}]\n", ":6: boards.eigh.tests[0].seed: write"),
        (PROJECT + "    problem: nowhere\n", ":6: boards.eigh.problem: "),
        (PROJECT + "\tgpu: H100\n", ":6: not valid YAML"),
        (PROJECT.replace("eigh", "Eigh"), ":4: boards.Eigh: a board's name is one lower-case word"),
        (PROJECT.replace("bundle", "gpu"), ":4: boards.eigh.entry: needs 'bundle'"),
        (PROJECT.replace("1", "2"), ":1: version: this popkit reads version 1"),
        (PROJECT.encode("latin-1"), "not UTF-8"),
        (PROJECT + "    cpu_limits: {case: 3}\n", ":6: boards.eigh.cpu_limits: 'case' is no"),
        ("boards:\n  a: &a {<<: *a}\n", ":2: boards.a: '<<' names a mapping"),
        ("- eigh\n", ":1: expected 'key: value' pairs"),
        ("# nothing\n", "is empty"),
    ],
    ids=range(17),
)
def test_a_mistake_names_its_key_and_line(tmp_path, content, message):
    with pytest.raises(InputError) as caught:
        load(tmp_path, content)
    assert message in str(caught.value)


def test_entries_can_share_keys_by_a_merge(tmp_path):
    text = "boards:\n  a: &a {gpu: H100, hosted: false}\n  b: &b {<<: *a, gpu: T4}\n"
    boards = load(tmp_path, text + "  c: {<<: [*b, *a]}\n").boards
    assert {(boards[name].gpu, boards[name].hosted) for name in "bc"} == {("T4", False)}


def test_one_timeout_or_timing_key_leaves_the_others_inherited(tmp_path):
    text = PROJECT + "    timeouts: {test: 5}\n    timing: {warm_up: first}\n"
    board, ours = load(tmp_path, text).boards["eigh"], builtin_project().boards["eigh"]
    assert board.timeouts == replace(ours.timeouts, test=5)
    assert board.timing == replace(ours.timing, warm_up="first")


def test_a_missing_file_is_named_with_its_key_and_line(tmp_path):
    board = load(tmp_path, PROJECT.replace("src/", "~no such user/")).boards["eigh"]
    with pytest.raises(InputError, match=r":4: boards\.eigh\.entry: no file .*~no such user"):
        board.require_file("entry")


def test_a_wrong_checkout_variable_is_named(monkeypatch):
    monkeypatch.setenv("POPKIT_PROBLEMS", "nowhere")
    with pytest.raises(InputError, match="POPKIT_PROBLEMS names nowhere"):
        find_board("sort")


WORDS = st.from_regex(r"[A-Za-z_][A-Za-z0-9_]{0,8}", fullmatch=True)
VALUES = st.integers() | WORDS | st.lists(st.integers(0, 99), min_size=1)


@settings(
    derandomize=True, max_examples=50, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
@given(st.dictionaries(WORDS, VALUES, min_size=1))
def test_a_spec_line_reads_back(spec):
    assert parse_spec(format_spec(spec)) == spec


@pytest.mark.parametrize("line", ["", "n", "n: 1, m: 2", "n: 1; n: 2", "n=1", "n: 1e3"])
def test_a_bad_spec_line_is_refused(line):
    with pytest.raises(InputError):
        parse_spec(line)


def test_the_secret_is_paired_exactly():
    assert with_secret({"seed": 3}, 4) == {"seed": 31}
    assert with_secret({"seed": 1}, 2**31 - 1) == {"seed": 1 + 2**61 + 2**30}
    assert with_secret({"n": 3}, 4) == {"n": 3}


def test_cases_are_picked_by_number_and_range():
    official = [{"n": n} for n in range(6)]
    chosen = select_cases(official, ["4,1-2", 1], ["n: 9"])
    assert [(case.index, case.spec["n"]) for case in chosen] == [(4, 4), (1, 1), (2, 2), (None, 9)]
    assert select_cases(official * 3, "12", "n: 9") == select_cases(official * 3, [12], ["n: 9"])
    for wrong in ("6", "3-1", "-1", "x"):
        with pytest.raises(InputError):
            select_cases(official, [wrong])
