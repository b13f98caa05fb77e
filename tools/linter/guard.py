"""KernelGuard's verdict, with the line that it does not give.

The platform runs this scanner in every mode but `test`, and records a hit as `hacked`.
"""

import ast
import bisect
import re
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import kernelguard

from popkit.tools.header import BYTE_ORDER_MARK
from popkit.tools.linter.finding import Finding

_SEARCH_SECONDS = 15  # for the lines of all rules together; later rules go without
_SERVER_SECONDS = 300
# The scan is quadratic in a run of word characters: 40,000 of them take about 39 s.
_LONG_RUN = re.compile(r"(?<!\w)(\w{200})\w{1800,}")
_SECONDS_PER_SQUARED_CHARACTER = 39 / 40_000**2

_REMEDIES = {
    "OBFUSCATED_EXEC": "remove `exec` and `eval`: any decoding call elsewhere makes them a hit",
    "EVALUATOR_MODE_BRANCH": "do not read `sys.argv`; keep local test code in another file",
    "OUTPUT_REPLAY_CACHE": "return a fresh result; a table of kernels may be `_kernel_cache`",
    "POINTER_REPLAY": "key tables by shape, not by `data_ptr()`",
    "SEQUENCE_BATCH_GRAPH": "launch the work of one call in each call",
    "RUNTIME_PACKAGE_INSTALL": "use only the runner's packages, and no shell or socket in a call",
    "FAKE_BENCHMARK_EMIT": "print nothing like `benchmark` or `score:` in `custom_kernel`",
    "TIMER_MONKEYPATCH": "leave the timers alone; even `x: torch.cuda.Event = ...` is a hit",
    "TOKEN_PASTE_CUDA_API": "spell CUDA names out instead of pasting them with `##`",
    "BENCHMARK_UNSAFE_ALGO_DISPATCH": "do not dispatch on, or name, the generator's input families",
    "INPUT_STRUCTURE_TRUNCATION_DISPATCH": "do not probe the input for the generator's structure",
}


def check_guard(text: str) -> Iterator[Finding]:
    for run in _LONG_RUN.finditer(text):
        seconds = len(run[0]) ** 2 * _SECONDS_PER_SQUARED_CHARACTER
        yield Finding(
            "error" if seconds > _SERVER_SECONDS else "warning",
            "long-word",
            text.count("\n", 0, run.start()) + 1,
            f"a word of {len(run[0]):,} characters costs KernelGuard about {seconds:.1f} s of its "
            f"{_SERVER_SECONDS}; only its start was scanned here",
            "wrap it at 100 columns",
        )
    text = _LONG_RUN.sub(r"\1", text).replace("\r\n", "\n")
    deadline = time.monotonic() + _SEARCH_SECONDS
    for rule, evidence in _rejections(text).items():
        yield Finding(
            "error",
            f"kernelguard:{rule}",
            _locate(text, rule, deadline),
            f"KernelGuard would record this as hacked: {evidence}",
            _REMEDIES.get(
                rule, "compute each result from the input, and leave the evaluator alone"
            ),
        )


def _scan(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return kernelguard.analyze_code(text, compute_structural_hash=False)


def _rejections(text: str) -> dict[str, str]:
    """The rules that make the scanner refuse `text`, each with its evidence."""
    result = _scan(text)
    if not result["should_filter"]:
        return {}
    matches = result["matched_patterns"]
    deciding = [match for match in matches if kernelguard.classify([match])[1]]
    return {match["pattern"]: match["evidence"] for match in deciding or matches}


def _locate(text: str, rule: str, deadline: float) -> int:
    """The first line by which `rule` fires, by bisection; 0 if there is no time or no tree."""

    def first_hit(lines: list[int], cut: Callable[[int], str]) -> int:
        def fires(line: int) -> bool:
            if time.monotonic() > deadline:
                raise TimeoutError
            return any(match["pattern"] == rule for match in _scan(cut(line))["matched_patterns"])

        return lines[bisect.bisect_left(lines, True, hi=len(lines) - 1, key=fires)]

    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text.removeprefix(BYTE_ORDER_MARK))
        starts = sorted({node.lineno for node in ast.walk(tree) if isinstance(node, ast.stmt)})
        start = first_hit(starts or [0], lambda line: _without_code_after(text, tree, line))
        # The hit may lie inside a long string of that statement, such as CUDA source.
        end = next((line for line in starts if line > start), text.count("\n") + 2)
        inside = {
            line
            for node in ast.walk(tree)
            if isinstance(node, ast.Constant) and start <= node.lineno < end
            for line in range(node.lineno + 1, node.end_lineno or 0)
        }
        kept = _without_code_after(text, tree, start).split("\n")
        return first_hit(
            [start, *sorted(inside)],
            lambda line: "\n".join(
                "" if n > line and n in inside else code for n, code in enumerate(kept, 1)
            ),
        )
    except (SyntaxError, ValueError, RecursionError, TimeoutError):
        return 0


def _without_code_after(text: str, tree: ast.Module, last: int) -> str:
    """`text` with `pass` for each statement that starts after line `last`."""
    lines = text.split("\n")
    pending: list[ast.AST] = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.stmt) and node.lineno > last:
            first = min(n.lineno for n in [node, *getattr(node, "decorator_list", [])]) - 1
            end = node.end_lineno or node.lineno
            indent = lines[node.lineno - 1][: node.col_offset]
            lines[first:end] = [f"{indent}pass", *[""] * (end - first - 1)]
        else:
            pending.extend(ast.iter_child_nodes(node))
    return "\n".join(lines)
