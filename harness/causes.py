"""Naming the cause of a failure from the words of an error."""

import re

from popkit.harness.emulator import not_emulable_cause
from popkit.harness.results import Cause, Failure

# The first match wins.
_SIGNS: tuple[tuple[Cause, str], ...] = (
    ("needs a GPU", "not compiled with CUDA|without ATen_cuda|no NVIDIA driver|No CUDA GPU"),
    ("compile error", "BuildError|nvcc failed|Error building extension|CompilationError|ptxas "),
    ("out of memory", "out of memory|OutOfMemoryError|MemoryError|can't allocate memory"),
    ("CUDA fault", "CUDA error|AcceleratorError|cudaError|CUBLAS_STATUS|CUSOLVER_STATUS"),
    ("import error", "ModuleNotFoundError|ImportError|SyntaxError|IndentationError"),
)
_COMPILER_ERROR = re.compile(r"^\S.*[(:]\d+[):]:? (?:\w+ )?error.*$|^ptxas .*error.*$", re.M)
_EXCEPTION = re.compile(r"^[A-Za-z_][\w.]*(?:Error|Exception|Exit)\b.*$", re.M)
_SANITIZER = re.compile(r"(?<=^SUMMARY: )\w+Sanitizer.*$|^.*: runtime error: .*$", re.M)
_MESSAGE_LIMIT = 300


def diagnose(error: str, detail: str, default: Cause) -> Failure:
    """`error` is an exception's type and text, and `detail` its traceback."""
    if reason := not_emulable_cause(error):
        return Failure("needs a GPU", reason, detail)
    cause = next((cause for cause, sign in _SIGNS if re.search(sign, error)), default)
    compiler = _COMPILER_ERROR.search(error) if cause == "compile error" else None
    message = compiler[0] if compiler else error.strip().partition("\n")[0]
    return Failure(cause, message[:_MESSAGE_LIMIT], detail)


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
