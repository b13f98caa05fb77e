"""Copies of a submission in which tuning constants have other values."""

import ast
import codecs
import itertools
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from popkit.harness.stage import Submission
from popkit.task.errors import InputError

MAX_VARIANTS = 32


def make_variants(submission: Submission, choices: Mapping[str, Sequence[str]]) -> list[Submission]:
    """One copy for each combination of the values."""
    combinations = list(itertools.islice(itertools.product(*choices.values()), MAX_VARIANTS + 1))
    if len(combinations) > MAX_VARIANTS:
        raise InputError(f"--set asks for more than {MAX_VARIANTS} variants")
    variants = []
    for values in combinations:
        settings, source = dict(zip(choices, values, strict=True)), submission.source
        for name, value in settings.items():
            spans = {*_cuda_values(source, name), *_python_values(source, name)}
            if not spans:
                raise InputError(
                    f"{submission.path} defines no constant {name}: --set takes a top-level "
                    "Python assignment, a const or constexpr, or a #define"
                )
            for start, end in sorted(spans, reverse=True):
                source = source[:start] + value.encode() + source[end:]
        variants.append(replace(submission, source=source, settings=settings))
    return variants


def _cuda_values(source: bytes, name: str) -> list[tuple[int, int]]:
    word = re.escape(name)
    # A comma ends the value, except inside parentheses, which may nest once.
    value = r"(?:[^;,()\n]|\((?:[^;()\n]|\([^;()\n]*\))*\))"
    patterns = (
        rf"#[ \t]*define[ \t]+{word}[ \t]+(\S.*?)[ \t\r]*(?://.*)?$",
        rf"\bconst(?:expr)?\b[^;(){{}}\n]*?\b{word}\s*=(?!=)\s*({value}+?)\s*[;,]",
    )
    return [m.span(1) for p in patterns for m in re.finditer(p.encode(), source, re.MULTILINE)]


def _python_values(source: bytes, name: str) -> list[tuple[int, int]]:
    # ast counts columns in bytes, and not the byte-order mark.
    starts = [0, *itertools.accumulate(map(len, source.splitlines(keepends=True)))]
    starts[0] = len(source) - len(source.removeprefix(codecs.BOM_UTF8))
    spans = []
    with suppress(SyntaxError, ValueError):  # the import reports it
        for node in ast.parse(source).body:
            if isinstance(node, ast.Assign | ast.AnnAssign) and (value := node.value):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                if any(isinstance(t, ast.Name) and t.id == name for t in targets):
                    assert value.end_lineno and value.end_col_offset
                    start = starts[value.lineno - 1] + value.col_offset
                    spans.append((start, starts[value.end_lineno - 1] + value.end_col_offset))
    return spans
