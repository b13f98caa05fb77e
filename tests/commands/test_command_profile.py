"""`popkit profile` against stand-ins; test_on_the_card.py has the real profiler."""

import pytest
from command_helpers import causes, popkit, popkit_json, toy_project, toy_submission, write

STAND_IN = """\
#!/bin/sh
echo "ncu $*"
until [ -f "$1" ] && [ -x "$1" ]; do shift; done
"$@"
status=$?
sleep 0.3
[ $status = 0 ] || echo "==ERROR== The application returned an error code ($status)."
echo "$LAST_WORDS"
exit $status
"""
MARKS = """
torch.cuda.profiler.start = lambda: fake_card.log("start")
torch.cuda.profiler.stop = lambda: fake_card.log("stop")
"""


@pytest.fixture(autouse=True)
def ncu(tmp_path, monkeypatch):
    write(tmp_path / "bin" / "ncu", STAND_IN).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")


@pytest.fixture
def file(tmp_path, fake_card):
    toy_project(tmp_path)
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


EVALUATOR = """
import multiprocessing, os, sys

def plain(n):
    from fake_profiler import launch
    from submission import custom_kernel
    launch("generator")
    result = custom_kernel(n)
    launch("checker")
    return result == 2 * n

def pooled(n):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(plain, (n,))

def under_its_own_profiler(n):
    import submission, torch
    with torch.profiler.profile() as profiler:
        passed = plain(n)
    profiler.key_averages().table(sort_by="self_cuda_time_total").encode()
    return passed

def two_entry_points(n):
    from fake_profiler import launch
    import submission
    submission.cross_entropy_forward(n, 0)
    launch("checker")
    return submission.cross_entropy_backward(n, 0, 1) == 2 * n

if __name__ == "__main__":
    mode, spec = sys.argv[1], open(sys.argv[2]).read()
    print(mode, spec, end="", file=open(os.environ["FAKE_CARD_LOG"], "a"), flush=True)
    if mode != "%s":
        sys.exit(2)
    log = open(int(os.environ["POPCORN_FD"]), "w", buffering=1)
    log.write(f"benchmark.0.spec: {spec}")
    if not %s(int(spec[3:])):
        log.write("benchmark.0.status: fail\\nbenchmark.0.error: mismatch\\ncheck: fail\\n")
        sys.exit(112)
    log.write("check: pass\\n")
"""
TASK = """
files: [{name: submission.py, source: "@SUBMISSION@"}, {name: eval.py, source: eval.py}]
config: {main: eval.py}
benchmarks: [{n: 1}, {n: 2}]
"""
KERNELS = """
from fake_profiler import launch
def custom_kernel(n):
    launch("first"), launch("second")
    return %s
def cross_entropy_forward(n, targets):
    launch("first")
def cross_entropy_backward(n, targets, gradient):
    return launch("second") or 2 * n
"""


@pytest.fixture
def problem(tmp_path, fake_card):
    """Gives the arguments of `profile` for an evaluator that knows one mode."""

    def arguments(mode, style, result="2 * n"):
        write(tmp_path / "toy/task.yml", TASK)
        write(tmp_path / "toy/eval.py", EVALUATOR % (mode, style))
        return "profile", write(tmp_path / "a.py", KERNELS % result), "--problem", tmp_path / "toy"

    return arguments


def stages(fake_card):
    return [line for line in fake_card.read_text().splitlines() if " n: " in line]


def timeline(case):
    return [(launch["name"], round(launch["start"] * 1e6)) for launch in case["launches"]]


@pytest.mark.parametrize("style", ["pooled", "under_its_own_profiler"])
def test_a_folder_is_profiled_by_its_evaluator_case_by_case(problem, fake_card, style):
    result, run = popkit_json(*problem("profile", style))
    assert [timeline(case) for case in run["cases"]] == [[("first", 0), ("second", 5)]] * 2
    assert stages(fake_card) == ["profile n: 1", "profile n: 2"]
    assert result.exit_code == 0 and "gaps before" in result.stderr and not run["notes"]


def test_without_a_profile_mode_the_test_mode_is_traced(problem, fake_card):
    _, run = popkit_json(*problem("test", "two_entry_points"))
    assert [timeline(case) for case in run["cases"]] == [[("first", 0), ("second", 3)]] * 2
    assert stages(fake_card) == ["profile n: 1", "test n: 1", "test n: 2"]
    assert run["notes"] == ["This evaluator has no profile mode, so its test mode was used."]


def test_a_wrong_result_is_profiled_and_an_exception_is_named(problem):
    _, run = popkit_json(*problem("profile", "plain", "1 // (n - 1)"))
    assert causes(run) == ["exception", None] and len(run["cases"][1]["launches"]) == 2
    assert 'a.py", line 5' in run["cases"][0]["failure"]["detail"]
    assert run["notes"] == ["The evaluator fails the result of 'n: 2': mismatch"]


@pytest.mark.parametrize("mode", ["profile", "test"])
def test_ncu_runs_the_evaluator(problem, fake_card, monkeypatch, mode):
    monkeypatch.setenv("LAST_WORDS", "Duration 1.5 us")
    result = popkit(*problem(mode, "pooled"), "--ncu", "--case", 1)
    assert result.exit_code == 0 and "Duration 1.5 us" in result.stdout
    for words in ("--nvtx-include custom_kernel/", "--clock-control none", f"eval.py {mode}"):
        assert words in result.stdout
    calls = "first\nsecond\nstart\nfirst\nsecond\nstop\npop\nchecker\n"
    assert fake_card.read_text().endswith("push custom_kernel, POPCORN_NCU=1\n" + calls)


def test_an_error_of_ncu_over_the_evaluator_is_passed_on(problem, monkeypatch):
    monkeypatch.setenv("LAST_WORDS", "==ERROR== ERR_NVGPUCTRPERM")
    result = popkit(*problem("profile", "plain"), "--ncu", "--case", 0)
    assert result.exit_code == 2 and "ncu failed: ERR_NVGPUCTRPERM" in result.stderr
