"""YAML files read so that every complaint names the key and its line."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from popkit.task.errors import InputError, suggest
from popkit.task.spec import Spec, format_spec, parse_spec

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True)
class Field:
    """A value in a YAML file, with the dotted key that leads to it."""

    file: Path
    key: str
    node: yaml.Node

    @property
    def line(self) -> int:
        return self.node.start_mark.line + 1

    def error(self, message: str) -> InputError:
        where = f"{self.key}: " if self.key else ""
        return InputError(f"{self.file}:{self.line}: {where}{message}")

    def mapping(
        self, known: Collection[str] | None = None, required: Collection[str] = ()
    ) -> dict[str, "Field"]:
        """The fields under this one. Keys outside `known`, if that is given, are refused."""
        if not isinstance(self.node, yaml.MappingNode):
            raise self.error("expected 'key: value' pairs")
        fields: dict[str, Field] = {}
        merged: dict[str, Field] = {}
        for key_node, value_node in self.node.value:
            if key_node.tag == "tag:yaml.org,2002:merge":
                merged = self._merged(value_node, known) | merged
                continue
            name = Field(self.file, self.key, key_node).text()
            key = f"{self.key}.{name}".lstrip(".")
            if name in fields:
                raise Field(self.file, key, key_node).error("given twice")
            if known is not None and name not in known:
                raise Field(self.file, key, key_node).error(f"unknown key; {suggest(name, known)}")
            fields[name] = Field(self.file, key, value_node)
        fields = merged | fields
        for name in required:
            if name not in fields:
                raise self.error(f"'{name}' is missing")
        return fields

    def _merged(self, node: yaml.Node, known: Collection[str] | None) -> dict[str, "Field"]:
        """The fields that `<<` brings in. Of several mappings, the earlier wins."""
        fields: dict[str, Field] = {}
        for each in node.value if isinstance(node, yaml.SequenceNode) else [node]:
            starts_before = each.start_mark.index <= self.node.start_mark.index
            if starts_before and each.end_mark.index >= self.node.end_mark.index:
                raise self.error("'<<' names a mapping that it is itself part of")
            fields = Field(self.file, self.key, each).mapping(known) | fields
        return fields

    def sequence(self) -> list["Field"]:
        if not isinstance(self.node, yaml.SequenceNode):
            raise self.error("expected a list")
        return [Field(self.file, f"{self.key}[{i}]", n) for i, n in enumerate(self.node.value)]

    def text(self) -> str:
        if not isinstance(self.node, yaml.ScalarNode) or not self.node.value:
            raise self.error("expected text")
        return str(self.node.value)

    def choice(self, known: Collection[str]) -> str:
        if self.text() not in known:
            raise self.error(f"'{self.text()}' is unknown; {suggest(self.text(), known)}")
        return self.text()

    def integer(self, minimum: int = 1) -> int:
        value = self._value()
        if type(value) is not int or value < minimum:
            raise self.error(f"expected a whole number, {minimum} or more, not {value!r}")
        return value

    def boolean(self) -> bool:
        value = self._value()
        if not isinstance(value, bool):
            raise self.error("expected true or false")
        return value

    def path(self) -> Path:
        """A path, taken from the folder of the file that names it."""
        # Unlike pathlib's, this leaves a `~name` that is no user's as it is.
        return self.file.parent / os.path.expanduser(self.text())  # noqa: PTH111

    def existing_path(self) -> Path:
        if not self.path().exists():
            raise self.error(f"{self.path()} does not exist")
        return self.path()

    def specs(self) -> tuple[Spec, ...]:
        """A list of cases, each as it would come back from its spec line."""
        return tuple(case._spec() for case in self.sequence())

    def _spec(self) -> Spec:
        line = format_spec({name: field._value() for name, field in self.mapping().items()})
        try:
            return parse_spec(line)
        except InputError as error:
            raise self.error(str(error)) from None

    def _value(self) -> Any:
        # YAML would silently read 010 as 8, and 1:30 as 90.
        if self.node.tag.endswith(":int") and re.match(r"[+-]?0\d|.*:", self.node.value):
            raise self.error("write a number without a leading zero or a colon")
        try:
            return yaml.constructor.SafeConstructor().construct_object(self.node, deep=True)
        except (yaml.YAMLError, ValueError) as error:
            raise self.error("cannot read this value") from error


def read_document(file: Path) -> Field:
    try:
        content = file.read_bytes()
        node = yaml.compose(content, Loader=_Loader)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        # repr shows what an editor hides: a tab, or a no-break space, often on the line before.
        near = content.decode(errors="replace").split("\n")[max(line - 2, 0) : line]
        shown = "".join(f"\n  {text[:100]!r}" for text in near)
        raise InputError(f"{file}:{line}: not valid YAML: {error.problem}{shown}") from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"{file}: not UTF-8 text: {error.reason}") from None
    if node is None:
        raise InputError(f"{file} is empty")
    return Field(file, "", node)
