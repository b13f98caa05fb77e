"""Find an entry's local modules, and the order in which Python would run them."""

import ast
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from popkit.kernels.common import source
from popkit.tools.bundler.module import Module
from popkit.tools.bundler.scopes import Import, Scope, bound_name
from popkit.tools.hosted import is_on_runner

_POPKIT = Path(source.__file__).resolve().parents[2]
_END = sys.maxsize


@dataclass(frozen=True)
class Member:
    """The variable `name` of a local module."""

    module: Module
    name: str


# What an import binds: a local module, a variable of one, or the dotted name of something outside.
Target = Module | Member | str


@dataclass(frozen=True)
class Binding:
    statement: Import
    alias: ast.alias
    scope: Scope
    name: str
    target: Target


@dataclass(frozen=True)
class Section:
    """The lines `first <= line < end` of a module. One that imports half-way has several."""

    module: Module
    first: int
    end: int


def label_of(path: Path, root: Path) -> str:
    """How a bundle names a file: the same on every machine."""
    if root != _POPKIT and path.is_relative_to(_POPKIT / "kernels"):
        return f"popkit/{path.relative_to(_POPKIT).as_posix()}"
    return Path(os.path.relpath(path, root)).as_posix()


def is_common_module(module: Module, stem: str, defining: str) -> bool:
    """Whether this is popkit's `kernels/common/STEM.py`: the installed one, or a project's copy."""
    return defining in module.scopes.top.binders and module.path.match(f"common/{stem}.py")


def is_source_module(module: Module) -> bool:
    """Whether this is the home of `cuda_source`, whose work is done when bundling."""
    return is_common_module(module, "source", defining="cuda_source")


def _is_preamble(statement: ast.stmt) -> bool:
    match statement:
        case ast.Import() | ast.ImportFrom() | ast.Expr(ast.Constant()):
            return True
    return _is_for_type_checkers(statement)


def _is_for_type_checkers(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test).split(".")[-1] == "TYPE_CHECKING"


def _first_effect(node: ast.AST) -> ast.AST | None:
    """Something in top-level code that could fail or be noticed if it ran when it should not."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
            return None
        case ast.Call() | ast.Raise() | ast.Assert():
            return node
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
            return node
    return next(filter(None, map(_first_effect, ast.iter_child_nodes(node))), None)


class Program:
    """An entry and all that it imports from beside it, the project's root, or `popkit.kernels`."""

    def __init__(self, entry: Path, root: Path) -> None:
        self.root = root.resolve()
        entry = entry.resolve()
        self._search = [entry.parent, self.root, self.root / "src"]
        self.entry = Module(entry, label_of(entry, self.root), is_entry=True)
        self.modules = {entry: self.entry}
        self.bindings: dict[Module, list[Binding]] = {}
        self.sections: list[Section] = []
        self.delayed: dict[Module, str] = {}  # modules that Python would import later, and where
        self.futures: set[str] = set()
        self._reached: dict[Module, int] = {}  # the line that each module has run up to
        self._written: dict[Module, int] = {}  # the first line that is in no section yet
        self._run(self.entry)
        self._refuse_outside_stars()

    def submodule(self, package: Module, name: str) -> Module | None:
        """The submodule `name`, if it has been imported."""
        path = _module_file(package.path.parent / name) if package.is_package else None
        return self.modules.get(path) if path else None

    def _run(self, module: Module) -> None:
        self.bindings[module], self._written[module], self._reached[module] = [], 1, 0
        if is_source_module(module):
            self._reached[module] = _END
            return
        for statement, scope in module.scopes.imports:
            *_, outermost, _ = statement, *module.scopes.ancestors(statement)
            assert isinstance(outermost, ast.stmt)
            decorators = getattr(outermost, "decorator_list", [])
            self._reached[module] = min(node.lineno for node in [outermost, *decorators])
            known = len(self.modules)
            self._import(module, statement, scope)
            if outermost is not statement:
                for loaded in list(self.modules.values())[known:]:
                    self._require_inert(loaded, module, statement)
                    self.delayed[loaded] = module.where(statement)
        self._reached[module] = _END
        self._write(module)

    def _write(self, module: Module) -> None:
        """Close a section, if code of `module` has to run before what comes next."""
        first, end = self._written[module], self._reached[module]
        pending = [s for s in module.tree.body if first <= s.lineno < end]
        if end == _END or not all(map(_is_preamble, pending)):
            if end != _END:
                end = (pending[-1].end_lineno or end) + 1
                if end > self._reached[module]:
                    raise module.error(pending[-1], "put the import on a line of its own")
            self.sections.append(Section(module, first, end))
            self._written[module] = end

    def _require_inert(self, loaded: Module, importer: Module, statement: Import) -> None:
        """A bundle runs every module once, at its start: it cannot skip or delay one."""
        if is_source_module(loaded):
            return
        missing = (
            binding.statement
            for binding in self.bindings[loaded]
            if binding.statement in loaded.tree.body and not self._is_ready(binding.target)
        )
        if effect := _first_effect(loaded.tree) or next(missing, None):
            raise importer.error(
                statement,
                f"this import is conditional or delayed, but a bundle would always run "
                f"{loaded.where(effect)}; import at top level, or move that line into a function",
            )

    def _is_ready(self, target: Target) -> bool:
        if isinstance(target, Member):
            return self._reached[target.module] == _END
        return isinstance(target, Module) or is_on_runner(target)

    def _load(self, path: Path, importer: Module) -> Module:
        if path not in self.modules:
            self._write(importer)
            self.modules[path] = Module(path, label_of(path, self.root))
            self._run(self.modules[path])
        return self.modules[path]

    def _find(self, importer: Module, statement: Import, dotted: str) -> list[Path] | None:
        """The file of each part of a dotted name, or None for a package from outside."""
        parts = dotted.split(".") if dotted else []
        if level := getattr(statement, "level", 0):
            base = (importer.path.parent / ("../" * (level - 1))).resolve()
            found = _module_files(base, parts) if parts else [base / "__init__.py"]
        elif parts[0] == "popkit":
            if parts[1:2] != ["kernels"]:
                reason = f"the runner has no `{dotted}`; only `popkit.kernels` can be bundled"
                raise importer.error(statement, reason)
            found = _module_files(_POPKIT, parts[1:])
        elif parts[0] == "task" or parts[0] in sys.stdlib_module_names:
            return None
        else:
            for base in self._search:
                top = _module_file(base / parts[0])
                # As in Python, a bare folder does not hide an installed package.
                if top and (top.exists() or not is_on_runner(dotted)):
                    if top == importer.path and not importer.is_package:
                        return None  # triton.py may well import the package of that name
                    found = _module_files(base, parts)
                    break
            else:
                return None
        if found is None:
            raise importer.error(statement, f"no module `{'.' * level}{dotted}` in the project")
        return found

    def _import(self, module: Module, statement: Import, scope: Scope) -> None:
        def bind(alias: ast.alias, name: str, target: Target) -> None:
            self.bindings[module].append(Binding(statement, alias, scope, name, target))

        dotted = (statement.module or "") if isinstance(statement, ast.ImportFrom) else None
        if dotted == "__future__":
            self.futures.update(alias.name for alias in statement.names)
            module.remove(statement)
            return
        guard = module.scopes.parents[statement]
        if _is_for_type_checkers(guard) and statement in getattr(guard, "body", []):
            name = statement.names[0].name if dotted is None else dotted
            if name.startswith("popkit") or self._find(module, statement, name):
                module.remove(statement)
                return
        for alias in statement.names:
            name = bound_name(statement, alias)
            paths = self._find(module, statement, alias.name if dotted is None else dotted)
            if paths is None:
                plain = alias.name if alias.asname else name
                bind(alias, name, plain if dotted is None else f"{dotted}.{alias.name}")
                continue
            chain = [self._load(path, module) for path in paths]
            if dotted is None:
                if name == "popkit":
                    raise module.error(statement, f"write `from {alias.name} import ...`")
                bind(alias, name, chain[-1] if alias.asname else chain[0])
            elif name == "*":
                for public in self._public_names(chain[-1], module, statement):
                    scope.binders.setdefault(public, []).append(alias)
                    bind(alias, public, self._member(chain[-1], public, module, statement, scope))
            else:
                bind(alias, name, self._member(chain[-1], alias.name, module, statement, scope))

    def _public_names(self, origin: Module, importer: Module, statement: Import) -> list[str]:
        names = origin.scopes.top.binders
        if "__all__" in names:
            raise importer.error(statement, f"`__all__` of {origin.label} is computed; list names")
        if origin.exported is not None:
            return origin.exported
        if self._reached[origin] != _END:
            raise importer.error(statement, f"import cycle: {origin.label} has not finished here")
        public = [name for name in names if not name.startswith("_") and not _is_gone(origin, name)]
        for name in public:
            copied = name in importer.scopes.top.binders or name in origin.scopes.rebound
            if copied and not _is_always_bound(origin, name):
                reason = f"{origin.label} may or may not define `{name}`; list the names to import"
                raise importer.error(statement, reason)
        return public

    def _member(
        self, origin: Module, name: str, importer: Module, statement: Import, scope: Scope
    ) -> Module | Member:
        binders = origin.scopes.top.binders.get(name, [])
        if any(getattr(binder, "lineno", 0) < self._reached[origin] for binder in binders):
            return Member(origin, name)
        if origin.is_package and (path := _module_file(origin.path.parent / name)):
            return self._load(path, importer)
        if not binders:
            raise importer.error(statement, f"{origin.label} has no `{name}`")
        if scope.kind != "function":
            cycle = " -> ".join(m.label for m, line in self._reached.items() if line != _END)
            reason = f"import cycle: {cycle} -> {origin.label}, before `{name}` is defined"
            raise importer.error(statement, reason)
        return Member(origin, name)

    def _refuse_outside_stars(self) -> None:
        for module, bindings in self.bindings.items():
            for binding in bindings:
                if binding.name == "*" and len(self.modules) > 1:
                    reason = (
                        "`import *` from a package could hide another module's names; list them"
                    )
                    raise module.error(binding.statement, reason)


def _is_always_bound(module: Module, name: str) -> bool:
    return any(
        not any(hasattr(node, "body") for node in [*module.scopes.ancestors(binder)][:-1])
        for binder in module.scopes.top.binders[name]
    )


def _is_gone(module: Module, name: str) -> bool:
    """Whether a name is deleted again, or only ever names a caught exception."""
    binders = module.scopes.top.binders[name]
    if any(isinstance(getattr(binder, "ctx", None), ast.Del) for binder in binders):
        return True
    return all(isinstance(binder, ast.ExceptHandler) for binder in binders)


def _module_file(stem: Path) -> Path | None:
    for path in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
        if path.is_file():
            return path.resolve()
    return stem.resolve() / "__init__.py" if stem.is_dir() else None


def _module_files(base: Path, parts: list[str]) -> list[Path] | None:
    paths = [_module_file(base.joinpath(*parts[: i + 1])) for i in range(len(parts))]
    return None if None in paths else [path for path in paths if path]
