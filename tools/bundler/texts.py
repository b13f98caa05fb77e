"""Put the files that a project reads at run time into the bundle, as string constants.

`cuda_source(__file__, "x.cu")` is replaced by the text, and so are `Path.read_text` and `open` on
a path that can be worked out from `__file__` and constants. Each file is one constant; where a CUDA
file includes another, its constant is joined to the other's, so that shared headers stand once.
"""
# `os.path` is what is being evaluated, and unlike pathlib it takes any string.
# ruff: noqa: PTH113, PTH117, PTH118, PTH120

import ast
import os
import re
from pathlib import Path

from popkit.kernels.common.source import CudaFile, CudaReader
from popkit.tools.bundler.imports import Member, Program, is_source_module, label_of
from popkit.tools.bundler.module import Line, Module
from popkit.tools.bundler.names import Names

_CUDA_SUFFIXES = {".cu", ".cuh", ".cpp", ".cc", ".c", ".h", ".hpp", ".inl"}
_LOCAL_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([^"\n]+)"', re.MULTILINE)
_LINE_MARK = re.compile(r"#line (\d+) ")
_JOINING = {"pathlib.Path", "os.path.join", "os.path.abspath", "os.path.realpath", "os.fspath"}


def string_literal(text: str) -> str:
    """Python source for exactly `text`, with its line breaks kept, and raw where possible."""
    if "\0" not in text and not text.endswith(("\\", '"', "'")):
        for quotes in ('"""', "'''"):
            if quotes not in text:
                return f"r{quotes}{text}{quotes}"
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\0", "\\x00")
    return f'"""{escaped}"""'


class _ProjectReader(CudaReader):
    def __init__(self, root: Path) -> None:
        super().__init__()
        self._root = root

    def label(self, path: Path) -> str:
        return label_of(path, self._root)


class Texts:
    def __init__(self, program: Program, names: Names) -> None:
        self._names = names
        self._reader = _ProjectReader(program.root)
        self._plain: dict[Path, CudaFile] = {}
        self._constants: dict[CudaFile, str] = {}
        self._string_io = ""
        for module in program.modules.values():
            if not is_source_module(module):
                self._embed(module, module.tree)

    def lines(self) -> list[Line]:
        """The constants' definitions."""
        lines = [Line(f"from io import StringIO as {self._string_io}")] if self._string_io else []
        for file in [*self._reader.files.values(), *self._plain.values()]:
            parts = (
                string_literal(part) if isinstance(part, str) else self._constant(part)
                for part in file.parts
            )
            lines.append(Line(""))
            number = 1
            for text in f"{self._constant(file)} = {' + '.join(parts)}".split("\n"):
                lines.append(Line(text, file.label, number))
                mark = _LINE_MARK.search(text)
                number = int(mark[1]) if mark else number + 1
        return lines

    def _constant(self, file: CudaFile) -> str:
        if file not in self._constants:
            self._constants[file] = self._names.fresh(f"_{file.path.name.upper()}")
        return self._constants[file]

    def _embed(self, module: Module, node: ast.AST) -> None:
        if isinstance(node, ast.Call) and (replacement := self._replacement(module, node)):
            module.replace(node, replacement)
            return
        self._refuse_left_behind(module, node)
        for child in ast.iter_child_nodes(node):
            self._embed(module, child)

    def _is_cuda_source(self, module: Module, node: ast.AST) -> bool:
        meaning = self._names.meaning(module, node)
        if not isinstance(meaning, Member):
            return False
        return is_source_module(self._names.variable(meaning).home.module)

    def _replacement(self, module: Module, call: ast.Call) -> str | None:
        if self._is_cuda_source(module, call.func):
            values = [self._path(module, argument) for argument in call.args]
            if len(values) != 2 or values[0] is None or values[1] is None:
                return None
            path = Path(values[0]).parent / values[1]
            return self._constant(self._reader.read(path, module.where(call)))
        match call:
            case ast.Call(ast.Attribute(where, "read_text")):
                return self._read(module, where)
            case ast.Call(ast.Attribute(ast.Call() as opening, "read"), []):
                return self._opened(module, opening)
        if constant := self._opened(module, call):
            self._string_io = self._string_io or self._names.fresh("_StringIO")
            return f"{self._string_io}({constant})"
        return None

    def _opened(self, module: Module, call: ast.Call) -> str | None:
        match call:
            case ast.Call(ast.Name("open"), [where, *rest]) | ast.Call(
                ast.Attribute(where, "open"), rest
            ):
                modes = [*rest[:1], *(k.value for k in call.keywords if k.arg == "mode")]
                if all(ast.unparse(mode) in ("'r'", "'rt'") for mode in modes):
                    return self._read(module, where)
        return None

    def _read(self, module: Module, where: ast.expr) -> str | None:
        """The constant that holds the file at `where`, if that is a file of the project."""
        value = self._path(module, where)
        anchored = self._mentions_file(module, where)
        if value is None:
            if anchored:
                reason = "cannot tell which file this reads; spell its name out, as a constant"
                raise module.error(where, reason)
            return None
        path = module.path.parent / value
        if not anchored and (os.path.isabs(value) or not os.path.isfile(path)):
            return None
        path = path.resolve()
        if path.suffix in _CUDA_SUFFIXES:
            return self._constant(self._reader.read(path, module.where(where)))
        if path not in self._plain:
            text = self._reader.text(path, module.where(where))
            self._plain[path] = CudaFile(path, self._reader.label(path), (text,), len(text))
        return self._constant(self._plain[path])

    def _refuse_left_behind(self, module: Module, node: ast.AST) -> None:
        """Stop at whatever would look for a project file on the runner, where there is none."""
        if isinstance(node, ast.Name | ast.Attribute) and self._is_cuda_source(module, node):
            reason = 'only calls of the form cuda_source(__file__, "name.cu") can be bundled'
            raise module.error(node, reason)
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            for name in _LOCAL_INCLUDE.findall(node.value):
                if os.path.isfile(module.path.parent / name):
                    reason = f"this string includes {name}; move the code to a .cu file and read it"
                    raise module.error(node, f"{reason} with cuda_source")
        if isinstance(node, ast.Call):
            called = self._names.meaning(module, node.func)
            if called == "torch.utils.cpp_extension.load":
                reason = "`load` needs files on the runner; give their text to `load_inline`"
                raise module.error(node, reason)
            if called == "importlib.import_module" and node.args:
                name = self._path(module, node.args[0]) or ""
                if os.path.isfile(module.path.parent / f"{name.lstrip('.')}.py"):
                    raise module.error(node, f"import the local module `{name}` by a statement")
            if isinstance(node.func, ast.Attribute) and node.func.attr == "read_bytes":
                self._refuse_file(module, node.func.value)
            elif self._path(module, node) is None:
                for argument in [*node.args, *(keyword.value for keyword in node.keywords)]:
                    for item in getattr(argument, "elts", [argument]):
                        self._refuse_file(module, item)

    def _refuse_file(self, module: Module, node: ast.expr) -> None:
        value = self._path(module, node)
        if not value or value == str(module.path) or not os.path.isfile(value):
            return
        if self._mentions_file(module, node):
            name = self._reader.label(Path(value))
            reason = f"{name} will not be on the runner; read its text with `read_text()`"
            raise module.error(node, reason)

    def _definition(self, module: Module, node: ast.AST) -> tuple[Module, ast.expr] | None:
        """The value of a variable that is assigned once."""
        if isinstance(meaning := self._names.meaning(module, node), Member):
            home = self._names.variable(meaning).home
            module, binders = home.module, home.module.scopes.top.binders.get(home.name, [])
        elif isinstance(node, ast.Name):
            binders = module.scopes.uses[node].owner.binders.get(node.id, [])
        else:
            return None
        if len(binders) == 1:
            assignment = module.scopes.parents[binders[0]]
            if isinstance(assignment, ast.Assign | ast.AnnAssign) and assignment.value:
                return module, assignment.value
        return None

    def _mentions_file(self, module: Module, node: ast.AST, depth: int = 0) -> bool:
        for part in ast.walk(node):
            if isinstance(part, ast.Name) and part.id == "__file__":
                return True
            definition = self._definition(module, part) if depth < 4 else None
            if definition and self._mentions_file(*definition, depth + 1):
                return True
        return False

    def _path(self, module: Module, node: ast.expr, depth: int = 0) -> str | None:
        """The value of an expression made of `__file__`, strings and the usual path operations."""

        def value(inner: ast.expr) -> str:
            found = self._path(module, inner, depth + 1) if depth < 30 else None
            if found is None:
                raise LookupError
            return found

        if definition := self._definition(module, node):
            return self._path(*definition, depth + 1) if depth < 30 else None
        called = self._names.meaning(module, node.func) if isinstance(node, ast.Call) else None
        try:
            match node:
                case ast.Constant(str(text)):
                    return text
                case ast.Name("__file__"):
                    return str(module.path)
                case ast.BinOp(left, ast.Div(), right):
                    return os.path.join(value(left), value(right))
                case ast.BinOp(left, ast.Add(), right):
                    return value(left) + value(right)
                case ast.JoinedStr(pieces):
                    return "".join(map(value, pieces))
                case ast.FormattedValue(inner, -1, None) | ast.Call(ast.Name("str"), [inner]):
                    return value(inner)
                case ast.Attribute(inner, "parent"):
                    return os.path.dirname(value(inner))
                case ast.Subscript(ast.Attribute(inner, "parents"), ast.Constant(int(index))):
                    return str(Path(value(inner)).parents[index])
                case ast.Call(_, [first, *rest]) if called in _JOINING:
                    return os.path.join(value(first), *map(value, rest))
                case ast.Call(_, [inner]) if called == "os.path.dirname":
                    return os.path.dirname(value(inner))
                case ast.Call(ast.Attribute(inner, "resolve" | "absolute" | "joinpath"), rest):
                    return os.path.join(value(inner), *map(value, rest))
                case ast.Call(ast.Attribute(inner, "with_name" | "with_suffix" as how), [new]):
                    return str(getattr(Path(value(inner)), how)(value(new)))
        except (LookupError, ValueError):
            pass
        return None
