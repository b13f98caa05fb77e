"""The command group, completion, and the Python interface."""

import os
import subprocess
import sys

import pytest
import torch
from command_helpers import HONEST_CHOLESKY, popkit, submission, toy_project, toy_submission, write

import popkit as api
from popkit.harness.history import read_history
from popkit.tools.cli import COMMANDS


def python(code, **env):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def modules_after(*command_lines):
    code = "import sys; from popkit.tools.cli import main\n"
    code += "".join(f"main({line!r}, standalone_mode=False)\n" for line in command_lines)
    return set(python(code + "print(*sys.modules)").splitlines()[-1].split())


def test_help_imports_only_click():
    assert not {"torch", "rich", "yaml", "popkit.harness"} & modules_after(["--help"])


def test_no_command_imports_torch_to_start():
    assert "torch" not in modules_after(*([name, "--help"] for name in COMMANDS))


def test_running_a_file_needs_none_of_the_linters_packages():
    code = "import sys, popkit.tools.api, popkit.tools.bundler.targets; print(*sys.modules)"
    assert not {"kernelguard", "better_profanity"} & set(python(code).split())


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("be", "bench"),
        ("test --sa", "--sanitize"),
        ("test --leaderboard ch", "cholesky"),
        ("lint --gpu H", "H100"),
    ],
)
def test_completion(line, offered):
    output = python(
        "from popkit.tools.cli import main; main(prog_name='popkit')",
        _POPKIT_COMPLETE="bash_complete",
        COMP_WORDS=f"popkit {line}",
        COMP_CWORD=str(len(line.split())),
    )
    assert output == f"plain,{offered}\n"


def test_an_unknown_command_is_bad_usage():
    assert popkit("tset").exit_code == 2


def test_load_gives_each_file_its_own_task(tmp_path):
    body = "import task\ndef custom_kernel(a): return task.output_t"
    kernels = [api.load(submission(tmp_path / f"{b}.py", body, b)) for b in ("eigh", "cholesky")]
    assert [kernel(None) for kernel in kernels] == [tuple[torch.Tensor, torch.Tensor], torch.Tensor]
    assert "task" not in sys.modules


def test_load_puts_cutlass_on_the_include_path(tmp_path, monkeypatch):
    for name in ("CUTLASS_PATH", "CPLUS_INCLUDE_PATH"):
        monkeypatch.setenv(name, "")
    body = """
        import subprocess
        def custom_kernel(source):
            return subprocess.run(["g++", "-E", "-xc++", "-"], input=source, capture_output=True)
        """
    kernel = api.load(submission(tmp_path / "a.py", body))
    assert kernel(b"#include <cutlass/version.h>").returncode == 0


def test_load_clears_the_lock_of_a_killed_build(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    lock = write(tmp_path / "py/killed/lock", "")
    api.load(submission(tmp_path / "a.py"))
    assert not lock.exists()


def test_a_setting_given_as_text_is_one_value(tmp_path, fake_card):
    toy_project(tmp_path)
    file = toy_submission(tmp_path / "a.py", 1)
    (run,) = api.bench(file, cases=[0], settings={"SECONDS": "12"})
    assert run.settings == {"SECONDS": "12"}
    with pytest.raises(api.InputError, match="SECONDS has no value"):
        api.bench(file, settings={"SECONDS": []})


def test_the_api_tests_and_records(tmp_path):
    # A process that the submission spawns must find `task` too.
    body = """
        import multiprocessing
        from reference import ref_kernel as custom_kernel
        child = multiprocessing.get_context("spawn").Process(target=exec, args=["import task"])
        assert os.path.isfile(os.environ["CUTLASS_PATH"] + "/include/cutlass/cutlass.h")
        assert os.environ["CUTLASS_PATH"] + "/include" in os.environ["CPLUS_INCLUDE_PATH"]
        child.start(); child.join(); assert child.exitcode == 0
        """
    run = api.test(submission(tmp_path / "a.py", body), cases=[0])
    assert run.passed and [record.run for record in read_history()[0]] == [run]
    with pytest.raises(api.InputError):
        api.test(tmp_path / "missing.py")


def test_a_run_of_a_stale_bundle_says_so(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "leaderboard.yaml", "boards: {cholesky: {entry: entry.py, bundle: out.py}}")
    entry = write(tmp_path / "entry.py", "import torch" + HONEST_CHOLESKY)
    assert popkit("bundle").exit_code == 0
    write(entry, entry.read_text() + "TILE = 2\n")
    assert any("STALE" in note for note in api.test("out.py", cases=[0]).notes)
    with pytest.raises(api.InputError, match="is a source"):
        api.test("entry.py")
