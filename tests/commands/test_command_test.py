"""`popkit test`, from the command line to the child and back."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from command_helpers import (
    HONEST_CHOLESKY,
    alive,
    causes,
    popkit,
    popkit_json,
    sizes,
    submission,
    toy_project,
    toy_submission,
    write,
)

from popkit.harness import testing

pytestmark = pytest.mark.usefixtures("no_gpu")


def gates(run):
    return [case["failure"] and case["failure"]["gate"] for case in run["cases"]]


def test_without_a_gpu_cases_are_cut_and_it_says_so(tmp_path):
    body = "from task import input_t, output_t\nfrom reference import ref_kernel as custom_kernel"
    file = submission(tmp_path / "my entrée.py", body)
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    result, run = popkit_json("test", file)
    assert result.exit_code == 0 and run["passed"]
    assert [case["status"] for case in run["cases"]] == ["pass"] * 17 + ["skip"] * 15
    assert run["cases"][6]["cut_from"]["n"] == 2048 > run["cases"][6]["spec"]["n"]
    assert 0 < run["cases"][0]["shares"]["reconstruction"] < 0.1
    assert "17 passed (17 cut down), 0 failed, 15 not run" in result.stderr
    assert "No GPU" in result.stderr and run["score"] is None


def test_a_case_that_did_not_run_is_not_passed(tmp_path, monkeypatch):
    monkeypatch.setattr(testing, "CPU_SECONDS", -1)
    result = popkit("test", submission(tmp_path / "a.py"))
    assert result.exit_code == 2 and "no case could run: out of time" in result.stderr


def test_every_eigh_gate_rejects(tmp_path):
    body = """
        def custom_kernel(a):
            n = a.shape[-1]
            w, q = torch.linalg.eigh(a)
            unit = n * 2.0**-23 * a.abs().sum(1).amax(1)
            if n == 3: return [q, w]
            if n == 4: return q.double(), w
            if n == 5: return q, w * float("nan")
            if n == 6: return q.flip(2), w.flip(1)
            if n == 7: return q, w + 0.01
            if n == 8: return q * 1.01, w
            if n == 256:
                # Spread over every column, this error adds up only in the reconstruction.
                noise = torch.zeros_like(a)
                noise[:, 0, 1:] = noise[:, 1:, 0] = 1.7 * unit[:, None]
                w, q = torch.linalg.eigh(a + noise)
            return q, w
        """
    file = submission(tmp_path / "a.py", body, "eigh")
    result, run = popkit_json("test", file, *sizes(3, 4, 5, 6, 7, 8, 256, 9, cond=0))
    expected = ["container", "Q", "L", "order", "eigen", "orthogonality", "reconstruction", None]
    assert gates(run) == expected
    assert result.exit_code == 1 and not run["passed"]


def test_every_cholesky_gate_rejects(tmp_path):
    body = """
        def custom_kernel(a):
            n, factor = a.shape[-1], torch.linalg.cholesky(a)
            if n == 3: return factor[0]
            if n == 4: return factor.mT
            if n == 5: return -factor
            if n == 6: return factor * 1.001
            if n == 7: return torch.eye(n) + 1e30 * torch.randn_like(a).sign().tril(-1)
            return factor
        """
    _, run = popkit_json("test", submission(tmp_path / "a.py", body), *sizes(3, 4, 5, 6, 7, 8))
    expected = ["L", "triangularity", "diagonal", "reconstruction", "reconstruction", None]
    assert gates(run) == expected
    assert run["cases"][3]["shares"]["reconstruction"] > 1
    assert "not finite" in run["cases"][4]["failure"]["message"]


def test_what_only_the_ranked_run_would_fail_is_named(tmp_path):
    body = """
        kept = torch.empty(2, 4, 4)
        def custom_kernel(a):
            factor = torch.linalg.cholesky(a)
            if a.shape[-1] == 3: a.zero_()
            return kept.copy_(factor) if a.shape[-1] == 4 else factor
        """
    _, run = popkit_json("test", submission(tmp_path / "a.py", body), *sizes(3, 4, 5))
    assert causes(run) == ["input overwritten", "output reused", None]


def test_a_bug_at_a_ranked_shape_is_found(tmp_path, fake_card):
    toy_project(tmp_path)
    file = toy_submission(tmp_path / "a.py", 0, result="x * (2 if len(x) < 1000 else 3)")
    _, run = popkit_json("test", file)
    assert [(case["group"], case["status"]) for case in run["cases"]] == [
        ("test", "pass"),
        ("benchmark", "pass"),
        ("benchmark", "fail"),
    ]


def test_each_disaster_costs_one_case(tmp_path):
    body = """
        import ctypes
        def custom_kernel(a):
            n = a.shape[-1]
            if n == 3: ctypes.string_at(0)
            if n == 4: time.sleep(1000)
            if n == 5: raise ValueError("[red]\\x1b[2Jboom")
            if n == 6: sys.exit(0)
            if n == 7: print("benchmark.0.mean: 1", input())
            if n == 8: print("hello from the kernel")
            return torch.linalg.cholesky(a)
        """
    file = submission(tmp_path / "a.py", body)
    result, run = popkit_json("test", file, "--timeout", 5, *sizes(2, 3, 4, 5, 6, 7, 8))
    assert causes(run) == [None, "crash", "timeout", "exception", "exception", "exception", None]
    crash, hang, error = (case["failure"] for case in run["cases"][1:4])
    assert "Segmentation fault" in crash["message"]
    assert f'"{file}", line 8' in hang["detail"] and f'"{file}", line 9' in error["detail"]
    assert r"[red]\x1b[2Jboom" in result.stderr and "\x1b" not in result.stderr
    assert "hello from the kernel" in run["cases"][-1]["output"]


@pytest.mark.parametrize(
    ("body", "cause", "words"),
    [
        ("import no_such_package", "import error", "no_such_package"),
        ("def kernel(a): ...", "import error", "no custom_kernel"),
        (
            "from popkit.kernels.common.loader import Library, finish_builds\n"
            "Library('__global__ void k() { oops(); }'); finish_builds()",
            "compile error",
            "oops",
        ),
    ],
    ids=["package", "entry point", "CUDA"],
)
def test_a_file_that_does_not_load(tmp_path, body, cause, words):
    result, run = popkit_json("test", submission(tmp_path / "a.py", body), *sizes(3))
    assert result.exit_code == 1 and run["cases"][0]["status"] == "skip"
    assert run["failure"]["cause"] == cause and words in run["failure"]["message"]


def test_an_import_of_a_neighbour_points_to_bundling(tmp_path):
    write(tmp_path / "helper.py", "")
    _, run = popkit_json("test", submission(tmp_path / "a.py", "import helper"), *sizes(3))
    assert "popkit bundle" in run["failure"]["message"]


def test_a_cache_that_cannot_be_written_is_no_fault_of_the_file(tmp_path, monkeypatch):
    file = submission(tmp_path / "a.py")
    monkeypatch.setenv("POPKIT_CACHE", str(file))
    result = popkit("test", file, *sizes(3))
    assert result.exit_code == 2 and "POPKIT_CACHE" in result.stderr


def test_faults_of_ones_own_problem_are_traced_to_it(tmp_path):
    write(tmp_path / "leaderboard.yaml", "boards: {toy: {task: toy.py, reference: toy.py}}")
    problem = write(tmp_path / "toy.py", "def generate_input(n): return 1 / n\n")
    command = ("test", submission(tmp_path / "a.py", board="toy"), "--spec", "n: 0")
    result = popkit(*command)
    assert result.exit_code == 2 and "defines no check" in result.stderr
    write(problem, problem.read_text() + "check = None")
    assert f'File "{problem}", line 1' in popkit(*command).stdout


def test_a_case_that_needs_the_card_is_skipped(tmp_path):
    body = """
        def custom_kernel(a):
            n = a.shape[-1]
            if n == 5:
                assert a.is_cuda and a.dim() == 3
            if n == 6 and a.device.type != "cuda":
                raise ValueError("wrong device")
            if n == 7 and not a.is_cuda:
                assert a.dim() == 2
            if n == 8:
                torch.cuda.CUDAGraph()
            return torch.linalg.cholesky(a.cuda() if n == 4 else a)
        """
    _, run = popkit_json("test", submission(tmp_path / "a.py", body), *sizes(3, 4, 5, 6, 8, 7))
    assert [case["status"] for case in run["cases"]] == ["pass", *["skip"] * 4, "fail"]
    assert all("needs a GPU" in case["message"] for case in run["cases"][1:5])
    assert "a.is_cuda and a.dim() == 3" in run["cases"][2]["message"]


@pytest.mark.parametrize("launches", [False, True])
def test_a_pass_in_which_no_kernel_ran_says_so(tmp_path, launches):
    body = f"""
        from popkit.kernels.common.loader import Library
        unit = Library('''__global__ void k() {{}}
                          extern "C" int run() {{ k<<<1, 1>>>(); return 0; }}''')
        def custom_kernel(a):
            if a.is_cuda or {launches}: unit.run()
            return torch.linalg.cholesky(a)
        """
    _, run = popkit_json("test", submission(tmp_path / "a.py", body), *sizes(3))
    assert any("No CUDA kernel ran" in note for note in run["notes"]) is not launches


def test_on_a_card_no_case_is_skipped_for_want_of_one(tmp_path, fake_card):
    body = "def custom_kernel(a): raise RuntimeError('CUDA driver version is insufficient')"
    result, run = popkit_json("test", submission(tmp_path / "a.py", body), *sizes(3))
    assert result.exit_code == 1 and causes(run) == ["exception"]


def test_sanitize_finds_an_overrun(tmp_path):
    body = '''
        from popkit.kernels.common.loader import Library
        unit = Library("""
        __global__ void poke(float* a, int i) { a[i] = 0; }
        extern "C" int run(float* a, int i) { poke<<<1, 1>>>(a, i); return 0; }
        """)
        def custom_kernel(a):
            unit.run(torch.empty(64), 64)
            return torch.linalg.cholesky(a)
        '''
    _, run = popkit_json("test", submission(tmp_path / "a.py", body), "--sanitize", *sizes(3))
    assert causes(run) == ["sanitizer report"]
    assert "heap-buffer-overflow" in run["cases"][0]["failure"]["message"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--case", "17"], "cases 0 to 16"),
        (["--spec", "n: 3.5"], "cannot read 'n: 3.5'"),
        (["--leaderboard", "eihg"], "did you mean 'eigh'"),
        (["--spec", "batch: 1; n: 3; cond: 1; sed: 1"], "did you mean 'seed'"),
        (sizes(10**6), "GiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_before_the_file_is_imported(tmp_path, options, words):
    file = submission(tmp_path / "a.py", f"open({str(tmp_path / 'imported')!r}, 'w')")
    result = popkit("test", file, *options)
    assert result.exit_code == 2 and words in result.stderr and "Traceback" not in result.stderr
    assert not (tmp_path / "imported").exists()


def test_a_file_without_a_header_needs_a_board(tmp_path):
    result = popkit("test", write(tmp_path / "a.py", HONEST_CHOLESKY))
    assert result.exit_code == 2 and "--leaderboard" in result.stderr


def test_a_file_that_is_not_utf8_is_refused(tmp_path):
    file = submission(tmp_path / "a.py")
    file.write_text(file.read_text(), encoding="utf-16")
    result = popkit("test", file, "--leaderboard", "cholesky")
    assert result.exit_code == 2 and "not UTF-8" in result.stderr


def test_json_never_replaces_a_source_file(tmp_path):
    file = submission(tmp_path / "a.py")
    before = file.read_bytes()
    assert popkit("test", file, "--json", file).exit_code == 2
    assert file.read_bytes() == before


def test_the_lock_of_a_killed_build_is_cleared(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    stale, live = write(tmp_path / "py/stale/lock", ""), write(tmp_path / "py/live/lock", "")
    with live.open():
        result = popkit("test", submission(tmp_path / "a.py"), *sizes(3), "--json", tmp_path / "j")
    assert result.exit_code == 0 and json.loads((tmp_path / "j").read_text())["passed"]
    assert live.exists() and not stale.exists()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=repr)
def test_an_interrupt_leaves_nothing_behind(tmp_path, number):
    pids, lock = tmp_path / "pids", tmp_path / "build" / "lock"
    write(lock.with_name("build.ninja"), "")
    # A compiler or a profiler may leave the process group; only a live popkit can follow it.
    apart = number != signal.SIGKILL
    body = f"""
        import subprocess
        lock = open({str(lock)!r}, "w")
        compiler = subprocess.Popen(["sleep", "1000"], start_new_session={apart})
        open({str(pids)!r}, "w").write(f"{{os.getpid()}} {{compiler.pid}}")
        compiler.wait()
        """
    (tmp_path / "temp").mkdir()
    command = [sys.executable, "-m", "popkit", "test", submission(tmp_path / "a.py", body)]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path / "temp")},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: pids.exists() and pids.read_text())
        process.send_signal(number)
        _, errors = process.communicate()
    wait_until(lambda: not any(map(alive, pids.read_text().split())))
    if number != signal.SIGKILL:
        assert process.returncode == 130 and errors == b"Interrupted.\n"
        assert not lock.exists() and not list((tmp_path / "temp").glob("popkit-*"))


def test_an_interrupt_keeps_the_finished_cases(tmp_path):
    body = """
        import signal
        def custom_kernel(a):
            if a.shape[-1] == 4: os.kill(os.getppid(), signal.SIGTERM); time.sleep(1000)
            return torch.linalg.cholesky(a)
        """
    file = submission(tmp_path / "a.py", body)
    command = [sys.executable, "-m", "popkit", "test", file, *sizes(3, 4, 5)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 130 and "UNFINISHED: 1 passed, 0 failed, 2 not run" in done.stdout
