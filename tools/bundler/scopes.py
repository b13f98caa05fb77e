"""Which variable each name in a module refers to, by Python's scoping rules."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

Import = ast.Import | ast.ImportFrom
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


@dataclass(eq=False)
class Scope:
    kind: Literal["module", "class", "function", "comprehension"]
    parent: "Scope | None" = None
    binders: dict[str, list[ast.AST]] = field(default_factory=dict)
    globals: set[str] = field(default_factory=set)
    nonlocals: set[str] = field(default_factory=set)

    def chain(self) -> Iterator["Scope"]:
        yield self
        if self.parent:
            yield from self.parent.chain()

    def owner(self, name: str) -> "Scope":
        """The scope in which `name`, written here, lives; the module's for a builtin."""
        *inner, module = self.chain()
        for scope in inner:
            if scope is not self and scope.kind == "class":
                continue
            if name in scope.globals:
                break
            if name in scope.binders:
                return scope
        return module


@dataclass(frozen=True)
class Use:
    """One place where a name is read or bound, outside import and `global` statements."""

    name: str
    node: ast.AST
    scope: Scope
    before_binding: bool = False  # as the right side of `x = x` in a class body

    @property
    def owner(self) -> Scope:
        if self.before_binding and self.scope.parent:
            return Scope("function", self.scope.parent).owner(self.name)
        return self.scope.owner(self.name)


def bound_name(statement: Import, alias: ast.alias) -> str:
    whole = isinstance(statement, ast.ImportFrom)
    return alias.asname or (alias.name if whole else alias.name.partition(".")[0])


class Scopes(ast.NodeVisitor):
    """The scopes of one module, with every use of a name."""

    def __init__(self, tree: ast.Module) -> None:
        self.top = self._scope = Scope("module")
        self.uses: dict[ast.AST, Use] = {}
        self.imports: list[tuple[Import, Scope]] = []
        self.global_statements: list[ast.Global] = []
        self.rebound: set[str] = set()  # module variables that a function may assign
        self.parents = {
            child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)
        }
        self.visit(tree)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def _visit_all(self, nodes: Iterable[ast.AST | None]) -> None:
        for node in nodes:
            if node is not None:
                self.visit(node)

    def _visit_within(self, scope: Scope, nodes: Iterable[ast.AST | None]) -> None:
        outer, self._scope = self._scope, scope
        self._visit_all(nodes)
        self._scope = outer

    def _bind(self, name: str, node: ast.AST, scope: Scope) -> None:
        if name in scope.globals:
            self.rebound.add(name)
            scope = self.top
        if name not in scope.nonlocals:
            scope.binders.setdefault(name, []).append(node)

    def _define(self, name: str | None, node: ast.AST) -> None:
        if name:
            self._bind(name, node, self._scope)
            self.uses[node] = Use(name, node, self._scope)

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Load):
            early = self._scope.kind == "class" and node.id not in self._scope.binders
            self.uses[node] = Use(node.id, node, self._scope, early)
        else:
            self._define(node.id, node)

    def visit_Assign(self, node: ast.Assign) -> None:
        self._visit_all([node.value, *node.targets])

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self._visit_all([node.annotation, node.value, node.target])

    def visit_NamedExpr(self, node: ast.NamedExpr) -> None:
        self.visit(node.value)
        scope = next(s for s in self._scope.chain() if s.kind != "comprehension")
        self._visit_within(scope, [node.target])

    def _visit_function(self, node: _Function) -> None:
        args = node.args
        every = [*args.posonlyargs, *args.args, *args.kwonlyargs, args.vararg, args.kwarg]
        parameters = [parameter for parameter in every if parameter]
        self._visit_all([*args.defaults, *args.kw_defaults, *(p.annotation for p in parameters)])
        inner = Scope("function", self._scope, {p.arg: [p] for p in parameters})
        if isinstance(node, ast.Lambda):
            self._visit_within(inner, [node.body])
        else:
            self._visit_all([*node.decorator_list, node.returns])
            self._define(node.name, node)
            self._visit_within(inner, node.body)

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda = _visit_function

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self._visit_all([*node.decorator_list, *node.bases, *node.keywords])
        self._visit_within(Scope("class", self._scope), node.body)
        self._define(node.name, node)

    def _visit_comprehension(self, node: _Comprehension) -> None:
        first = node.generators[0]
        self.visit(first.iter)
        rest = [child for child in ast.iter_child_nodes(node) if child is not first]
        self._visit_within(Scope("comprehension", self._scope), [first.target, *first.ifs, *rest])

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _visit_comprehension

    def _visit_capture(self, node: ast.ExceptHandler | ast.MatchAs | ast.MatchStar) -> None:
        self._define(node.name, node)
        self.generic_visit(node)

    visit_ExceptHandler = visit_MatchAs = visit_MatchStar = _visit_capture

    def visit_MatchMapping(self, node: ast.MatchMapping) -> None:
        self._define(node.rest, node)
        self.generic_visit(node)

    def visit_Global(self, node: ast.Global) -> None:
        self.global_statements.append(node)
        if self._scope is not self.top:
            self._scope.globals.update(node.names)

    def visit_Nonlocal(self, node: ast.Nonlocal) -> None:
        self._scope.nonlocals.update(node.names)

    def _visit_import(self, node: Import) -> None:
        self.imports.append((node, self._scope))
        for alias in node.names:
            if alias.name != "*":
                self._bind(bound_name(node, alias), alias, self._scope)

    visit_Import = visit_ImportFrom = _visit_import
