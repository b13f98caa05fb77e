"""Include expansion, and CUDA text on its way through a bundle."""

import ast
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from popkit.kernels.common.source import SourceError, cuda_source
from popkit.tools.bundler.build import build_bundle
from popkit.tools.bundler.texts import string_literal

IMPORT = "from popkit.kernels.common.source import cuda_source\n"
AWKWARD = '// é → 漢 \'\'\' """ \\N \\\n\x0c\u2028\nconst char* s = "a\\"\\\\\\n";  \n\n\n\t\n'


def compiler_errors(text):
    command = ["g++", "-xc++", "-fsyntax-only", "-Werror", "-"]
    return subprocess.run(command, input=text, capture_output=True, text=True).stderr


def run_bundle(root):
    text = build_bundle(root / "entry.py", root, "eigh", "B200").text
    names = {}
    exec(text, names)
    return text, names


def test_compiler_messages_name_the_original_lines(write):
    root = write(
        {
            "h.cuh": "#pragma once\nint h = bad_h;\n",
            "k.cu": '#if 0\n#include "h.cuh"\n#else\nint a = bad_a;\n#endif\n#include "h.cuh" //\n'
            '#include "h.cuh"\n/*\n#include "gone.cuh"\n*/\nint b = bad_b;',
        }
    )
    errors = compiler_errors(cuda_source(str(root / "x.py"), "k.cu")).splitlines()
    places = [line.split("/")[-1].split(":")[:2] for line in errors if " error: " in line]
    assert places == [["k.cu", "4"], ["h.cuh", "2"], ["k.cu", "11"]]


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ('\n#include "k.cu"\n', r"h\.cuh:2: include cycle: k\.cu -> h\.cuh -> k\.cu"),
        ('\n\n#include "gone.h"\n', r"h\.cuh:3: cannot read .*gone\.h: No such file.*<\.\.\.>"),
        (b"\n// caf\xe9\n", r"h\.cuh:2: not UTF-8"),
    ],
)
def test_bad_includes_are_refused_with_file_and_line(header, message, write):
    root = write({"k.cu": '#include "h.cuh"\n', "h.cuh": header})
    with pytest.raises(SourceError, match=message):
        cuda_source(str(root / "x.py"), "k.cu")


def test_cutlass_in_quotes_is_left_to_the_compiler(write):
    text = '#include "cutlass/gemm/gemm.h"\n#include <cstdio>\n'
    assert cuda_source(str(write({"k.cu": text}) / "x.py"), "k.cu").endswith(text)


def test_includes_that_multiply_without_bound_are_refused(write):
    root = write({f"{i}.cuh": f'#include "{i + 1}.cuh"\n' * 2 for i in range(40)} | {"40.cuh": ""})
    with pytest.raises(SourceError, match="expand past"):
        cuda_source(str(root / "x.py"), "0.cuh")


def test_text_survives_and_a_shared_header_stands_once(write):
    root = write(
        {
            "entry.py": IMPORT
            + "A = cuda_source(__file__, 'a/k.cu')\nB = cuda_source(__file__, 'b/k.cu')\n",
            "a/k.cu": f'#include "../shared.cuh"\n{AWKWARD}',
            "b/k.cu": '#include "../shared.cuh"\n#include "../shared.cuh"\nint b = shared;\n',
            "shared.cuh": "#pragma once\nconst int shared = 1;\n",
        }
    )
    text, names = run_bundle(root)
    assert AWKWARD in names["A"]
    assert compiler_errors(names["B"]) == ""
    assert text.count("const int shared") == 1
    assert "import" not in text and str(root) not in text


def test_a_file_read_for_load_inline_gets_its_includes(write):
    root = write(
        {
            "entry.py": "from pathlib import Path\n"
            "S = Path(__file__).with_name('k.cu').read_text()",
            "k.cu": '\ufeff#include "h.cuh"\r\nint k = h;\r\n',
            "h.cuh": "int h;\r\n",
        }
    )
    assert compiler_errors(run_bundle(root)[1]["S"]) == ""


def test_a_computed_name_is_refused(write):
    root = write({"entry.py": IMPORT + "U = [cuda_source(__file__, n) for n in 'ab']\n"})
    with pytest.raises(SourceError, match=r"entry\.py:2: only calls of the form"):
        run_bundle(root)


@settings(
    derandomize=True, max_examples=300, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
@given(st.lists(st.sampled_from(["'", '"', "'''", '"""', "\\", "\n", "\0", "é", "x"])).map("".join))
def test_any_text_has_an_exact_literal(text):
    assert ast.literal_eval(string_literal(text)) == text
