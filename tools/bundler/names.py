"""Merge the modules' namespaces into one, keeping what every name means.

Each module-level variable gets one name in the bundle: its own where that is free, otherwise its
own with the module's appended. `helper.scale` becomes that name. `from helper import scale`
vanishes where both sides always hold the same value, and becomes an assignment where not.
"""

import ast
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from popkit.tools.bundler.imports import Binding, Member, Program, Target, is_source_module
from popkit.tools.bundler.module import Module
from popkit.tools.bundler.scopes import Import, Scope, Use


@dataclass(eq=False)
class Variable:
    home: Member
    outside: str | None = None  # the dotted name, if this only ever holds an imported package
    name: str = ""
    seen_from: list[Scope] = field(default_factory=list)  # where a local could hide it


@dataclass(frozen=True)
class _Access:
    """`helper.scale`: an attribute of a local module."""

    module: Module
    node: ast.Attribute
    scope: Scope
    member: Member


class Names:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._modules = [m for m in program.modules.values() if not is_source_module(m)]
        self._imported: dict[tuple[Scope, str], list[Binding]] = {}
        for binding in itertools.chain.from_iterable(program.bindings.values()):
            key = (binding.scope.owner(binding.name), binding.name)
            self._imported.setdefault(key, []).append(binding)
        self._origins: dict[tuple[Scope, str], Target | None] = {}
        self._variables: dict[Member, Variable] = {}
        self._outside: dict[tuple[str, str], Variable] = {}
        self._accesses = [access for m in self._modules for access in self._module_accesses(m)]
        self._rebound = {Member(m, name) for m in self._modules for name in m.scopes.rebound}
        self._rebound |= {a.member for a in self._accesses if not isinstance(a.node.ctx, ast.Load)}
        self._spelled = {word for m in self._modules for word in re.findall(r"\w+", m.text)}
        self._refuse_early_reads()
        self._choose_names()

    def fresh(self, wanted: str) -> str:
        """A name that stands nowhere else in the bundle."""
        wanted = re.sub(r"\W", "_", wanted, flags=re.ASCII)
        candidates = itertools.chain([wanted], (f"{wanted}_{i}" for i in itertools.count(2)))
        name = next(name for name in candidates if name not in self._spelled)
        self._spelled.add(name)
        return name

    def meaning(self, module: Module, node: ast.AST) -> Target | None:
        """What an expression such as `a` or `a.b` was imported as, if it is known."""
        if isinstance(node, ast.Attribute):
            base = self.meaning(module, node.value)
            if isinstance(base, str):
                return f"{base}.{node.attr}"
            return self._attribute(base, node.attr) if isinstance(base, Module) else None
        if isinstance(node, ast.Name):
            use = module.scopes.uses[node]
            return self._origin(use.owner, use.name)
        return None

    def _attribute(self, module: Module, name: str) -> Module | Member:
        if name not in module.scopes.top.binders:
            return self._program.submodule(module, name) or Member(module, name)
        origin = self._origin(module.scopes.top, name)
        return origin if isinstance(origin, Module) else Member(module, name)

    def _origin(self, scope: Scope, name: str) -> Target | None:
        """What `name` was imported as, if imports of one thing are all that bind it."""
        if (scope, name) not in self._origins:
            self._origins[scope, name] = None  # ends the search where two modules trade a name
            self._origins[scope, name] = self._find_origin(scope, name)
        return self._origins[scope, name]

    def _find_origin(self, scope: Scope, name: str) -> Target | None:
        bindings = self._imported.get((scope, name), [])
        targets = {
            self._attribute(b.target.module, b.target.name)
            if isinstance(b.target, Member)
            else b.target
            for b in bindings
        }
        if len(targets) == 1 and len(bindings) == len(scope.binders.get(name, [])):
            return targets.pop()
        if any(isinstance(target, Module) for target in targets):
            module = next(m for m, own in self._program.bindings.items() if bindings[0] in own)
            reason = f"`{name}` names a local module and also something else; use two names"
            raise module.error(bindings[0].statement, reason)
        return None

    def _module_accesses(self, module: Module) -> Iterator[_Access]:
        for use in module.scopes.uses.values():
            node, found = use.node, self._origin(use.owner, use.name)
            if not isinstance(found, Module):
                continue
            while isinstance(found, Module):
                parent = module.scopes.parents[node]
                if not isinstance(parent, ast.Attribute):
                    raise module.error(
                        node,
                        f"the local module `{use.name}` is used as a value, but a bundle has no "
                        f"modules; name its members, as in `{use.name}.member`",
                    )
                node, found = parent, self._attribute(found, parent.attr)
            assert isinstance(node, ast.Attribute) and isinstance(found, Member)
            yield _Access(module, node, use.scope, found)

    def _refuse_early_reads(self) -> None:
        """A delayed module runs early in a bundle, so it must not copy a value that changes."""
        reads: list[tuple[Module, ast.AST, Scope, Target]]
        reads = [(a.module, a.node, a.scope, a.member) for a in self._accesses]
        for module, bindings in self._program.bindings.items():
            reads += [(module, b.statement, b.scope, b.target) for b in bindings]
        for module, node, scope, target in reads:
            where = self._program.delayed.get(module)
            if where and target in self._rebound and scope.kind != "function":
                reason = f"this reads a variable that changes; make {where} a top-level import"
                raise module.error(node, reason)

    def variable(self, member: Member) -> Variable:
        if member not in self._variables:
            origin = None
            if member not in self._rebound:
                origin = self._origin(member.module.scopes.top, member.name)
            if isinstance(origin, str):
                found = self._outside.setdefault((origin, member.name), Variable(member, origin))
            elif (
                isinstance(origin, Member)
                and origin not in self._rebound
                and (origin.name == member.name or is_source_module(origin.module))
            ):
                found = self.variable(origin)
            else:
                found = Variable(member)
            self._variables[member] = found
        return self._variables[member]

    def _members(self, module: Module) -> list[Member]:
        top = module.scopes.top
        return [
            Member(module, name)
            for name in top.binders
            if not isinstance(self._origin(top, name), Module)
        ]

    def _global_uses(self, module: Module) -> Iterator[Use]:
        return (use for use in module.scopes.uses.values() if use.owner is module.scopes.top)

    def _choose_names(self) -> None:
        for access in self._accesses:
            home, name = access.member.module, access.member.name
            if name not in home.scopes.top.binders:
                raise access.module.error(access.node, f"{home.label} has no `{name}`")
            self.variable(access.member).seen_from.append(access.scope)
        for binding in itertools.chain.from_iterable(self._program.bindings.values()):
            if isinstance(binding.target, Member):
                self.variable(binding.target).seen_from.append(binding.scope)
        taken = {
            use.name  # builtins
            for module in self._modules
            for use in self._global_uses(module)
            if use.name not in module.scopes.top.binders
        }
        entry = [self.variable(member) for member in self._members(self._program.entry)]
        others = [self.variable(m) for module in self._modules for m in self._members(module)]
        others += self._variables.values()
        # The entry's names are the bundle's interface, and `import a.b` cannot be renamed.
        for variable in [*entry, *self._outside.values(), *others]:
            if not variable.name:
                name = variable.home.name
                hidden = any(scope.owner(name).kind != "module" for scope in variable.seen_from)
                clash = hidden or name in taken
                variable.name = self.fresh(f"{name}_{variable.home.module.name}") if clash else name
                taken.add(name)

    def rewrite(self) -> None:
        """Record in each module the edits that carry all this out."""
        for access in self._accesses:
            name = self.variable(access.member).name
            local = access.scope.kind != "module" and not isinstance(access.node.ctx, ast.Load)
            access.module.replace(access.node, f'globals()["{name}"]' if local else name)
        for module in self._modules:
            self._rewrite_uses(module)
        seen: set[str] = set()
        for section in self._program.sections:
            bindings = self._program.bindings[section.module]
            for statement, group in itertools.groupby(bindings, lambda b: b.statement):
                if section.first <= statement.lineno < section.end:
                    self._rewrite_import(section.module, statement, list(group), seen)

    def _name_in_bundle(self, module: Module, scope: Scope, name: str) -> str:
        variable = self._variables.get(Member(module, name))
        return variable.name if variable and scope.owner(name).kind == "module" else name

    def _rewrite_uses(self, module: Module) -> None:
        top = module.scopes.top
        for use in self._global_uses(module):
            new = self._name_in_bundle(module, top, use.name)
            if new != use.name:
                module.rename(use.node, use.name, new)
            elif use.name == "__name__" and not module.is_entry:
                module.replace(use.node, repr(module.name))
            elif use.name in ("globals", "eval", "exec") and use.name not in top.binders:
                for name in top.binders:
                    if self._name_in_bundle(module, top, name) != name:
                        reason = f"`{use.name}` could miss `{name}`, which another module also has"
                        raise module.error(use.node, f"{reason}; rename one of them")
        for statement in module.scopes.global_statements:
            names = [self._name_in_bundle(module, top, name) for name in statement.names]
            if names != statement.names:
                module.replace(statement, f"global {', '.join(names)}")

    def _rewrite_import(
        self, module: Module, statement: Import, bindings: list[Binding], seen: set[str]
    ) -> None:
        """`seen` holds the outside imports that have certainly run; they are not repeated."""
        kept, assignments = [], []
        for binding in bindings:
            name = self._name_in_bundle(module, binding.scope, binding.name)
            if isinstance(binding.target, str):
                alias = binding.alias
                if name != binding.name:
                    if isinstance(statement, ast.Import) and "." in alias.name and not alias.asname:
                        reason = f"another module has its own `{binding.name}`; rename that"
                        raise module.error(statement, reason)
                    alias = ast.alias(alias.name, name)
                variable = self._variables.get(Member(module, binding.name))
                if variable and variable.outside and statement in module.tree.body:
                    key = f"{binding.target} {ast.unparse(alias)}"
                    if key in seen:
                        continue
                    seen.add(key)
                kept.append(alias)
            elif isinstance(binding.target, Member):
                if isinstance(
                    self._origin(binding.scope.owner(binding.name), binding.name), Module
                ):
                    continue
                value = self.variable(binding.target)
                if not is_source_module(value.home.module):
                    assignments += [f"{name} = {value.name}"] * (name != value.name)
            if module.is_entry and name != binding.name == "custom_kernel":
                assignments.append(f"custom_kernel = {name}")
        if kept == statement.names:
            return
        if kept:
            outside = (
                ast.Import(kept)
                if isinstance(statement, ast.Import)
                else ast.ImportFrom(statement.module, kept, 0)
            )
            assignments.insert(0, ast.unparse(outside))
        if assignments:
            module.replace(statement, "; ".join(assignments))
        else:
            module.remove(statement)
