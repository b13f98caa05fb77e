"""Whether the file can run as the only file of its author on the runner."""

import ast
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from popkit.tools.bundler.scopes import Import, Scopes
from popkit.tools.hosted import RUNNER_VERSIONS, is_on_runner
from popkit.tools.linter.finding import Finding

# One hosted board, cross-entropy, calls these in place of `custom_kernel`.
_OTHER_ENTRY_POINTS = {"cross_entropy_forward", "cross_entropy_backward"}


def check_code(content: bytes, folder: Path) -> Iterator[Finding]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(content)
            compile(tree, "submission.py", "exec", dont_inherit=True)
        scopes = Scopes(tree)
    except (SyntaxError, ValueError, RecursionError) as error:
        here = ".".join(map(str, sys.version_info[:2]))
        remedy = f"correct it (read by Python {here}; the runner has {RUNNER_VERSIONS['Python']})"
        line = getattr(error, "lineno", 0) or 0
        yield Finding("error", "syntax", line, str(getattr(error, "msg", error)), remedy)
        return
    yield from _check_entry_point(scopes)
    for statement, _ in scopes.imports:
        if not any(isinstance(node, ast.Try | ast.If) for node in scopes.ancestors(statement)):
            yield from _check_import(statement, folder)


def _check_entry_point(scopes: Scopes) -> Iterator[Finding]:
    names = scopes.top.binders
    starred = any(alias.name == "*" for statement, _ in scopes.imports for alias in statement.names)
    remedy = "define `def custom_kernel(data):` at the top level"
    match names.get("custom_kernel", []):
        case [] if not starred and not names.keys() >= _OTHER_ENTRY_POINTS:
            yield Finding("error", "entry-point", 0, "there is no `custom_kernel`", remedy)
        case [*_, ast.FunctionDef(args=args, decorator_list=[]) as function]:
            positional = len(args.posonlyargs) + len(args.args)
            required = positional - len(args.defaults)
            if required > 1 or None in args.kw_defaults or not (positional or args.vararg):
                message = "`custom_kernel` is called with exactly one argument"
                yield Finding("error", "entry-point", function.lineno, message, remedy)


def _check_import(statement: Import, folder: Path) -> Iterator[Finding]:
    if isinstance(statement, ast.ImportFrom):
        modules = ["." * statement.level + (statement.module or "")]
    else:
        modules = [alias.name for alias in statement.names]
    for module in modules:
        if is_on_runner(module):
            continue
        top = module.partition(".")[0]
        if top in ("", "popkit") or (folder / f"{top}.py").is_file() or (folder / top).is_dir():
            message = f"`{module}` will not be on the runner: only this file is uploaded"
            remedy = "make one file with `popkit bundle`, and upload that"
            yield Finding("error", "import", statement.lineno, message, remedy)
        else:
            message = f"`{top}` is not among the runner's known packages"
            remedy = "do without it; installing a package at run time is refused"
            yield Finding("warning", "import", statement.lineno, message, remedy)
