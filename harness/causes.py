"""Naming the cause of a failure from the words of an error."""

import ast
import linecache
import re
import traceback
from contextlib import suppress

from popkit.harness.emulator import not_emulable_cause
from popkit.harness.results import Cause, Failure

# What torch's CPU build, its CUDA build and Triton say where there is no card.
_NO_CARD = (
    "not compiled with CUDA|without ATen_cuda|instantiate dummy base class|no NVIDIA driver"
    "|No CUDA GPU|no CUDA-capable device|driver version is insufficient|0 active drivers"
)
_NO_ROOM = (
    "out of memory|MemoryError|can't allocate memory|_ALLOC_FAILED"
    "|size calculation overflowed|integer multiplication overflow"
)
# The first match wins.
_SIGNS: tuple[tuple[Cause, str], ...] = (
    ("needs a GPU", _NO_CARD),
    ("compile error", "BuildError|nvcc failed|Error building extension|CompilationError|ptxas "),
    ("out of memory", _NO_ROOM),
    ("CUDA fault", "CUDA error|AcceleratorError|cudaError|CUBLAS_STATUS|CUSOLVER_STATUS"),
    ("import error", "ModuleNotFoundError|ImportError|SyntaxError|IndentationError"),
)
_COMPILER_ERROR = re.compile(r"^\S.*[(:]\d+[):]:? (?:\w+ )?error.*$|^ptxas .*error.*$", re.M)
_EXCEPTION = re.compile(r"^[A-Za-z_][\w.]*(?:Error|Exception|Exit)\b.*$", re.M)
_SANITIZER = re.compile(r"(?<=^SUMMARY: )\w+Sanitizer.*$|^.*: runtime error: .*$", re.M)
_ASKS_FOR_CUDA = re.compile(r"\.is_cuda\b|['\"]cuda\b|\bcuda\.is_available\b")
_MESSAGE_LIMIT = 300


def diagnose(error: str, detail: str, default: Cause) -> Failure:
    """`error` is an exception's type and text, and `detail` its traceback."""
    if reason := not_emulable_cause(error):
        return Failure("needs a GPU", reason, detail)
    cause = next((cause for cause, sign in _SIGNS if re.search(sign, error)), default)
    compiler = _COMPILER_ERROR.search(error) if cause == "compile error" else None
    message = compiler[0] if compiler else error.strip().partition("\n")[0]
    return Failure(cause, message[:_MESSAGE_LIMIT], detail)


def demand_for_cuda(error: BaseException) -> str | None:
    """The test of the `assert`, or of the `if` before the `raise`, if it asks for CUDA."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse("".join(linecache.getlines(frame.filename)))):
            if not isinstance(node, ast.Assert | ast.If):
                continue
            exits: list[ast.stmt] = [node]
            if isinstance(node, ast.If):
                exits = [each for each in node.body + node.orelse if isinstance(each, ast.Raise)]
            lines = (range(each.lineno, (each.end_lineno or 0) + 1) for each in exits)
            test = ast.unparse(node.test)
            if any(frame.lineno in span for span in lines) and _ASKS_FOR_CUDA.search(test):
                return test
    return None


def diagnose_output(output: str, ending: str) -> Failure:
    """The cause of an evaluator's end, from what it printed last."""
    exceptions = list(_EXCEPTION.finditer(output))
    if exceptions and "Fatal Python error" not in output:
        return diagnose(output[exceptions[-1].start() :], output, "exception")
    return diagnose_death(output, ending)


def diagnose_death(output: str, ending: str) -> Failure:
    if report := _SANITIZER.search(output):
        return Failure("sanitizer report", report[0][:_MESSAGE_LIMIT], output)
    return Failure("crash", ending, output)
