import json
import subprocess
import sys

import pytest

from popkit.tools.header import cli_header, intended_header, server_header
from popkit.tools.linter import compile as compiling
from popkit.tools.linter.request import read_upload
from popkit.tools.machine import find_nvcc

HEAD = "#!POPCORN leaderboard eigh\n#!POPCORN gpu B200\n"
BODY = "import torch\ndef custom_kernel(data):\n    return torch.linalg.eigh(data)[::-1]\n"
GOOD = HEAD + BODY
needs_nvcc = pytest.mark.skipif(find_nvcc() is None, reason="needs nvcc")


@pytest.fixture
def lint(write, popkit):
    """Lints a text, and gives (severity, rule, line) for each finding."""

    def lint(content, *flags, name="entry.py"):
        result = popkit("lint", write({name: content}) / name, "--json", "-", *flags)
        report = json.loads(result.stdout)
        assert result.exit_code == (0 if report["passed"] else 1)
        return [(f["severity"], f["rule"], f["line"]) for f in report["findings"]]

    return lint


@pytest.mark.parametrize(
    "content",
    [
        GOOD,
        GOOD.replace("\n", "\r\n"),
        GOOD.replace("leaderboard", "LeaderBoard\t").replace("gpu", "GPUs"),
        GOOD.replace("eigh\n", "eigh  # the rest is ignored\n", 1),
        "#!/usr/bin/env python\n# é\n" + GOOD,
        GOOD + "try:\n    import scipy\nexcept ImportError:\n    pass\n",
    ],
)
def test_acceptable_files_get_no_finding(content, lint):
    assert lint(content, name="ma résolution.py") == []


@pytest.mark.parametrize(
    ("content", "rule", "line"),
    [
        ("", "size", 0),
        (GOOD + "#" * 1_000_000, "size", 0),
        (GOOD.encode() + b"# caf\xe9\n", "encoding", 6),
        (GOOD.encode("utf-16"), "encoding", 1),
        (GOOD.replace("\n", "\r"), "encoding", 1),
        ("\ufeff" + GOOD, "encoding", 1),
        (GOOD + "# see UpStream\n", "banned-word", 6),
        (HEAD + "#!POPCORN mode test\n" + BODY, "header", 3),
        (HEAD + "#!POPCORN gpus B200\n" + BODY, "header", 3),
        ("#!POPCORN gpu\n" + GOOD, "header", 1),
        (GOOD.replace("B200", "B200 # fast"), "header", 2),
        (GOOD.replace("eigh", "Eigh", 1), "header", 1),
        (GOOD + 'S = """\n#!POPCORN leaderboard cholesky\n"""\n', "header", 1),
        (GOOD.replace("B200", "b200"), "gpu", 2),
        (GOOD.replace("B200", "H100"), "gpu", 2),
        (GOOD.replace("custom_kernel", "kernel"), "entry-point", 0),
        (GOOD.replace("(data):", "(data, out):"), "entry-point", 4),
        (GOOD + "return 1\n", "syntax", 6),
        (GOOD + "from .helper import x\n", "import", 6),
        (GOOD + "import popkit\n", "import", 6),
        (GOOD + "x = '" + "ab" * 100_000 + "'\n", "long-word", 6),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 15 else "",
)
def test_each_refusal_is_named_with_its_line(content, rule, line, lint):
    assert [f for f in lint(content) if f[0] == "error"] == [("error", rule, line)]


@pytest.mark.parametrize("name", ["fat_binary.py", "dummy.py", "submission_455.py", "a.PY", "a.cu"])
def test_refused_names(name, lint):
    assert lint(GOOD, name=name) == [("error", "file-name", 0)]


def test_what_may_still_be_accepted_is_a_warning(lint):
    assert lint('"""Doc."""\n' + GOOD) == [("warning", "header", 2), ("warning", "header", 3)]
    assert ("warning", "header", 2) in lint(GOOD.replace("#!POPCORN gpu", "# !popcorn gpu"))
    assert lint(GOOD + "import scipy\n") == [("warning", "import", 6)]
    assert lint(GOOD.replace("eigh", "other", 1)) == [("warning", "board", 1)]


def test_a_misspelled_board_gets_a_suggestion(write, popkit):
    write({"a.py": GOOD.replace("eigh", "eihg", 1)})
    assert "did you mean 'eigh'" in popkit("lint", "a.py").stdout


def test_a_problem_folder_of_another_board_is_remarked_on(lint, write):
    write({f"{name}_py/task.yml": "files: []\nconfig: {}\n" for name in ("eigh", "sort")})
    assert lint(GOOD, "--problem", "eigh_py") == []
    assert lint(GOOD, "--problem", "sort_py") == [("warning", "board", 1)]


def test_flags_stand_in_for_the_header_but_may_not_contradict_its_board(lint):
    assert lint(BODY, "--leaderboard", "eigh", "--gpu", "B200") == []
    assert lint(GOOD, "--leaderboard", "cholesky") == [("error", "header", 1)]


@pytest.mark.parametrize(
    ("code", "rule", "line"),
    [
        ("def f():\n    x = 1\n    torch.cuda.Event = x\n    return x\n", "TIMER_MONKEYPATCH", 8),
        ("x = b'1'.decode()\ny = 2\nexec(x)\nz = 3\n", "OBFUSCATED_EXEC", 8),
        (
            'S = """\nint a;\n#define P(a, b) a##b\nP(cudaEv, entRecord)();\nint b;\n"""\n',
            "TOKEN_PASTE_CUDA_API",
            9,
        ),
    ],
)
def test_kernelguard_hits_get_a_line(code, rule, line, lint):
    assert ("error", f"kernelguard:{rule}", line) in lint(GOOD + code)


def test_the_two_readers_differ_as_the_platforms_do():
    text = "#!POPCORN gpu A100\n\n//!POPCORN GPU T4 L4\n#!POPCORN leaderboard Sort x\n"
    assert (server_header(text).gpus, server_header(text).leaderboard) == (("A100",), None)
    assert (cli_header(text).gpus, cli_header(text).leaderboard) == (("T4", "L4"), "Sort")
    assert cli_header(text + "#!POPCORN gpu\n").gpus == ()
    assert intended_header("\ufeff" + HEAD).leaderboard == "eigh"


def test_a_files_text_is_not_obeyed_by_the_terminal(write, popkit):
    write({"a.py": GOOD + "# \x1b[2J [bold]stream[/bold]\n"})
    shown = popkit("lint", "a.py").stdout
    assert "\x1b" not in shown and "[bold]stream[/bold]" in shown


def test_lint_neither_imports_torch_nor_runs_the_file(write):
    root = write({"a.py": GOOD + "open('ran', 'w')\n"})
    command = [sys.executable, "-X", "importtime", "-m", "popkit", "lint", "a.py"]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True)
    assert "kernelguard" in done.stderr and " torch\n" not in done.stderr
    assert not (root / "ran").exists()


@needs_nvcc
def test_compile_shows_resources_and_time_against_the_limit(write, monkeypatch):
    kernel = (
        "__global__ void spill(float* x) { __shared__ float s[64]; s[threadIdx.x] = *x; "
        "__syncthreads(); *x = s[7]; }"
    )
    inline = (
        "from torch.utils.cpp_extension import load_inline\n"
        f"load_inline('k', [], {kernel!r}, no_implicit_headers=True)\n"
    )
    monkeypatch.setattr(compiling, "BUILD_LIMIT", 0)
    build = compiling.compile_upload(read_upload(write({"a.py": GOOD + inline}) / "a.py"), 300)
    ((found,),) = [unit.kernels for unit in build.units]
    assert (found.name, found.architecture, found.shared_bytes) == ("spill", "sm_100a", 256)
    assert found.registers > 0
    assert [finding.rule for finding in build.findings] == ["build-time"]


@needs_nvcc
def test_compile_names_the_source_line_of_an_error(tmp_path, popkit, monkeypatch):
    popkit("new", "eigh", ".")
    (tmp_path / "kernels/multiply.cu").write_text("\n\nint x = nothing;\n")
    popkit("bundle")
    result = popkit("lint", "--compile", "submissions/eigh.py")
    assert result.exit_code == 1
    assert "compile error: kernels/multiply.cu(3): error" in result.stdout


@needs_nvcc
def test_compiling_for_a_card_that_the_board_lacks_passes(popkit):
    popkit("new", "eigh", ".")
    result = popkit("lint", "--compile-for", "H100", "submissions/eigh.py")
    assert result.exit_code == 0 and "for sm_90a" in result.stdout


def test_spills_are_read_from_the_compilers_report():
    log = (
        "ptxas info    : Compiling entry function 'k' for 'sm_90a'\n"
        "ptxas info    : Function properties for k\n"
        "    96 bytes stack frame, 40 bytes spill stores, 24 bytes spill loads\n"
        "ptxas info    : Used 255 registers, used 1 barriers\n"
    )
    assert compiling.read_kernels(log) == [compiling.Kernel("k", "sm_90a", 255, 64, 96, 0)]
