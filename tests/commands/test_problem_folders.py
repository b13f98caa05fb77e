"""Problem folders in the platform's form, with a small evaluator that keeps its contract."""

import os

import pytest
from command_helpers import causes, popkit, popkit_json, write

EVALUATOR = """
import multiprocessing, os, sys

def call(n):
    from submission import custom_kernel
    return custom_kernel(n)

if __name__ == "__main__":
    import helpers
    stage, lines = sys.argv[1], open(sys.argv[2]).read().splitlines()
    kind = "test" if stage == "test" else "benchmark"
    log = open(int(os.environ["POPCORN_FD"]), "w", buffering=1)
    passed = True
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for i, line in enumerate(lines):
            if not line.startswith("n: "):
                print("invalid test case")
                sys.exit(113)
            n = int(line[3:])
            log.write(f"{kind}.{i}.spec: {line}\\n")
            if pool.apply(call, (n,)) != 2 * n:
                log.write(f"{kind}.{i}.status: fail\\n{kind}.{i}.error: mismatch\\nat: 0\\n")
                passed = False
            elif kind == "test":
                log.write(f"test.{i}.status: pass\\n")
            else:
                mean = 1000 * n + int(os.environ.get("POPCORN_SEED", 0))
                for key, value in dict(runs=3, mean=mean, std=2, err=1).items():
                    log.write(f"benchmark.{i}.{key}: {value}\\n")
    log.write(f"check: {'pass' if passed else 'fail'}\\n")
    sys.exit(0 if passed else 112)
"""
TASK = """
files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: helpers.py, source: ../shared.py}
  - {name: eval.py, source: ../eval.py}
lang: py
description: Double a number.
config: {main: eval.py}
a_later_key: 1
tests: [{n: 1}, {n: 2}, {n: 3}, {n: 4}, {n: 5}, {n: 6}]
benchmarks: [{n: 10}, {n: 40}]
"""
HEADER = "#!POPCORN leaderboard double_v2\n"


@pytest.fixture
def checkout(tmp_path):
    problems = tmp_path / "checkout" / "problems"
    write(problems / "toys/eval.py", EVALUATOR)
    write(problems / "toys/shared.py", "")
    write(problems / "toys/double_py/task.yml", TASK)
    write(problems / "toys/amd_py/task.yml", TASK)
    write(
        problems / "toys.yaml",
        """
        problems:
          - {directory: toys/double_py, name: double_v2, gpus: [B200]}
          - {directory: toys/amd_py, name: amd-double, gpus: [MI300]}
        """,
    )
    write(tmp_path / "good.py", HEADER + "def custom_kernel(n): return 2 * n")
    return problems.parent


def test_boards_lists_a_checkout(checkout, monkeypatch):
    result, found = popkit_json("boards", "--problem", checkout)
    assert [board["name"] for board in found["boards"]] == ["amd-double", "double_v2"]
    assert "needs an AMD card (MI300)" in result.stderr
    monkeypatch.setenv("POPKIT_PROBLEMS", str(checkout))
    listed = popkit("boards").stdout
    assert "double_v2" in listed and "eigh" in listed
    assert "Double a number." in popkit("boards", "double_v2").stdout


def test_failures_are_named_and_the_rest_still_run(checkout, tmp_path, fake_card):
    body = """
import ctypes, time
def custom_kernel(n):
    if n == 2: ctypes.string_at(0)
    if n == 3: raise KeyError("lost")
    if n == 5: time.sleep(1000)
    time.sleep(0.6)
    return 0 if n == 4 else 2 * n
"""
    file = write(tmp_path / "a.py", HEADER + body)
    result, run = popkit_json("test", file, "--problem", checkout, "--timeout", 8)
    assert causes(run) == [None, "crash", "exception", "wrong result", "timeout", None, None]
    assert result.exit_code == 1 and "Segmentation" in run["cases"][1]["failure"]["detail"]
    assert run["cases"][3]["failure"]["detail"] == "at: 0"
    assert "The board runs on B200; this card is an NVIDIA H100." in run["notes"]


RANKED_ON_TWO_INPUTS = """
import os, sys, torch
from submission import custom_kernel

def passes(n, ranked):
    inputs = [torch.full((n,), 1.0 + k) for k in range(1 + ranked * STRICT)]
    for repeat in range(1 + ranked * STRICT):
        results = [custom_kernel(x) for x in inputs]
    return all((y == 2 + 2 * k).all() for k, y in enumerate(results))

with open(int(os.environ["POPCORN_FD"]), "w") as log:
    for i, line in enumerate(open(sys.argv[2])):
        status = "pass" if passes(int(line[3:]), sys.argv[1] == "leaderboard") else "fail"
        print(f"test.{i}.status: {status}", file=log)
"""
REFERENCE = """
import torch
def generate_input(n): return torch.ones(n)
def ref_kernel(x): return 2 * x
def check_implementation(x, y): return torch.equal(2 * x, y), ""
"""


@pytest.mark.parametrize(
    ("result", "strict", "cause"),
    [
        ("x.mul_(2)", True, "input overwritten"),
        ("kept[: len(x)].copy_(2 * x)", True, "output reused"),
        ("kept[: len(x)].copy_(2 * x)", False, None),
    ],
)
def test_what_only_the_ranked_mode_fails_is_named(
    checkout, tmp_path, fake_card, result, strict, cause
):
    toys = checkout / "problems/toys"
    write(toys / "eval.py", f"STRICT = {strict}" + RANKED_ON_TWO_INPUTS)
    write(toys / "shared.py", REFERENCE)
    write(toys / "double_py/task.yml", TASK.replace("helpers.py", "reference.py"))
    body = f"import torch\nkept = torch.empty(99)\ndef custom_kernel(x): return {result}"
    _, run = popkit_json("test", write(tmp_path / "a.py", HEADER + body), "--problem", checkout)
    assert causes(run) == [None] * 6 + [cause] and run["passed"] is not strict


def test_the_last_case_is_the_score(checkout, tmp_path, fake_card):
    folder = checkout / "problems/toys/double_py"
    _, found = popkit_json("bench", tmp_path / "good.py", "--problem", folder)
    assert len(found["runs"][0]["cases"]) == 2 and found["runs"][0]["score"] == pytest.approx(40e-6)


def test_a_project_entry_runs_ranked_with_the_secret(checkout, tmp_path, fake_card):
    write(tmp_path / "leaderboard.yaml", "boards: {double_v2: {problem: checkout}}")
    _, found = popkit_json("bench", tmp_path / "good.py", "--ranked", "--secret", 500)
    (run,) = found["runs"]
    assert [case["index"] for case in run["cases"]] == [1]
    assert run["score"] == pytest.approx(40.5e-6) and run["protocol"] == "evaluator ranked"


def logging_file(path, last_words=""):
    body = f"""
import os, time
def custom_kernel(n):
    with open(os.environ["FAKE_CARD_LOG"], "a") as log:
        print("{path.stem}", n, os.getppid(), os.environ["TORCH_EXTENSIONS_DIR"], file=log)
    {last_words}
    return 2 * n
"""
    return write(path, HEADER + body)


@pytest.mark.parametrize(
    ("names", "options", "order", "starts"),
    [
        ("ab", (), "a1 b1 b2 a2 a3 b3", 6),
        ("a", (), "a1 a2 a3", 1),
        ("ab", ("--ranked",), "a1 a2 a3 b1 b2 b3", 2),
    ],
)
def test_files_take_turns_and_keep_their_builds_apart(
    checkout, tmp_path, fake_card, monkeypatch, names, options, order, starts
):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    write(checkout / "problems/toys/double_py/task.yml", TASK + "ranking_by: geom")
    files = [logging_file(tmp_path / f"{name}.py") for name in names]
    specs = [f"--spec=n: {n}" for n in (1, 2, 3)]
    result = popkit("bench", *files, "--problem", checkout, *specs, *options)
    calls = [line.split(maxsplit=3) for line in fake_card.read_text().splitlines()]
    assert result.exit_code == 0 and " ".join(name + n for name, n, *_ in calls) == order
    assert len({evaluator for _, _, evaluator, _ in calls}) == starts
    assert len({builds for *_, builds in calls}) == len(names)


def test_an_interrupt_keeps_the_finished_turns(checkout, tmp_path, fake_card, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    interrupt = f"if n == 40: os.kill({os.getpid()}, 2), time.sleep(1000)"
    files = logging_file(tmp_path / "a.py", interrupt), logging_file(tmp_path / "b.py")
    _, found = popkit_json("bench", *files, "--problem", checkout)
    statuses = [[case["status"] for case in run["cases"]] for run in found["runs"]]
    assert statuses == [["pass", "skip"], ["pass", "pass"]]


def test_a_file_that_does_not_import_leaves_the_turns(checkout, tmp_path, fake_card):
    files = write(tmp_path / "a.py", HEADER + "import some_library"), tmp_path / "good.py"
    _, found = popkit_json("bench", *files, "--problem", checkout)
    broken, good = found["runs"]
    assert broken["failure"]["cause"] == "import error" and good["passed"]


def with_generator(checkout, body):
    """The fake card has 4 GiB."""
    source = f"import torch\ndef gib(n): return torch.ones(n, 2**28, device='cuda')\n{body}"
    write(checkout / "problems/toys/reference.py", source)
    staged = "files:\n  - {name: reference.py, source: ../reference.py}"
    write(checkout / "problems/toys/double_py/task.yml", TASK.replace("files:", staged))


@pytest.mark.parametrize("command", ["test", "bench", "profile"])
def test_an_oversized_spec_is_refused_before_the_import(checkout, tmp_path, fake_card, command):
    with_generator(checkout, "def generate_input(n): return gib(n), gib(n), gib(1).sum().item()")
    file = write(tmp_path / "a.py", HEADER + f"open({str(fake_card)!r}, 'w')")
    result = popkit(command, file, "--problem", checkout, "--spec", "n: 3")
    assert result.exit_code == 2 and not fake_card.exists()
    assert "'n: 3' needs at least 6 GiB, and the NVIDIA H100 has 4 GiB" in result.stderr


def test_a_spec_that_may_fit_is_not_refused(checkout, tmp_path, fake_card):
    generator = """
def generate_input(n):
    if n == 1: return [gib(3).sum() for _ in range(3)]
    if n == 2: return gib(1).expand(99, -1), torch.empty(2**33)
    if n == 3: return gib(99 if gib(1).sum() < 0 else 1)
    while True: gib(1)
"""
    with_generator(checkout, generator)
    specs = [f"--spec=n: {n}" for n in (1, 2, 3, 4)]
    assert popkit("test", tmp_path / "good.py", "--problem", checkout, *specs).exit_code == 0


def test_running_out_of_memory_is_named(checkout, tmp_path, fake_card):
    body = "import torch\ndef custom_kernel(n): torch.empty(2**40, 2**(10 * n))"
    arguments = "test", write(tmp_path / "a.py", HEADER + body), "--problem", checkout
    assert causes(popkit_json(*arguments, "--case", "0,3")[1]) == ["out of memory"] * 2
    catching = EVALUATOR.replace("mismatch", "CUDA out of memory. Tried to allocate 99 GiB")
    write(checkout / "problems/toys/eval.py", catching)
    write(tmp_path / "a.py", HEADER + "def custom_kernel(n): pass")
    assert causes(popkit_json(*arguments, "--case", 0)[1]) == ["out of memory"]


def test_a_missing_package_is_named(checkout, tmp_path, fake_card):
    write(checkout / "problems/toys/shared.py", "import some_library")
    result = popkit("test", tmp_path / "good.py", "--problem", checkout)
    assert result.exit_code == 2 and "needs a package" in result.stderr
    assert "some_library" in result.stderr


def test_a_submission_that_does_not_import_runs_once(checkout, tmp_path, fake_card):
    file = write(tmp_path / "a.py", HEADER + "import some_library")
    result, run = popkit_json("test", file, "--problem", checkout)
    assert result.exit_code == 1 and "some_library" in run["failure"]["message"]


def test_a_refused_spec_is_bad_input(checkout, tmp_path, fake_card):
    result = popkit("test", tmp_path / "good.py", "--problem", checkout, "--spec", "m: 1")
    assert result.exit_code == 2 and "invalid test case" in result.stderr


@pytest.mark.parametrize(
    ("board", "words"), [("double_v2", "needs an NVIDIA GPU"), ("amd-double", "AMD card")]
)
def test_the_wrong_card_is_named(checkout, tmp_path, no_gpu, board, words):
    result = popkit("test", tmp_path / "good.py", "--problem", checkout, "--leaderboard", board)
    assert result.exit_code == 2 and words in result.stderr
