"""One Python source file: its syntax tree, and edits that keep its comments and line numbers."""

import ast
import io
import re
import tokenize
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from popkit.kernels.common.source import SourceError
from popkit.tools.bundler.scopes import Scopes
from popkit.tools.header import MARKERS

_FILE_COMMENT = re.compile(r"#!|#.*coding[:=]")


@dataclass(frozen=True)
class Line:
    """A line of the bundle, and where it came from ("" and 0 for the bundler's own)."""

    text: str
    file: str = ""
    number: int = 0


class Module:
    """A local module. A folder without `__init__.py` is a module with no text."""

    def __init__(self, path: Path, label: str, is_entry: bool = False) -> None:
        self.path, self.label, self.is_entry = path, label, is_entry
        self.is_package = path.name == "__init__.py"
        self.name = path.parent.name if self.is_package else path.stem
        self.text = "" if self.is_package and not path.exists() else self._read()
        try:
            self.tree = ast.parse(self.text)
        except (SyntaxError, ValueError) as error:
            line, reason = getattr(error, "lineno", 1) or 1, getattr(error, "msg", error)
            raise SourceError(f"{label}:{line}: {reason}") from None
        self._lines = [line.encode() for line in self.text.split("\n")]  # ast counts bytes
        self._edits: dict[tuple[int, int, int, int], str] = {}
        self._dropped: set[int] = set()
        self.exported: list[str] | None = None
        self._drop_file_comments()
        unused = [] if is_entry else [s for s in self.tree.body if self._only_for_a_file(s)]
        self.tree.body = [statement for statement in self.tree.body if statement not in unused]
        self.scopes = Scopes(self.tree)
        for statement in unused:
            self.remove(statement)

    def _read(self) -> str:
        try:
            with tokenize.open(self.path) as file:
                return file.read()
        except OSError as error:
            raise SourceError(f"{self.label}: {error.strerror}") from None
        except (SyntaxError, UnicodeDecodeError):
            raise SourceError(f"{self.label}: not UTF-8 text; save it as UTF-8") from None

    def _drop_file_comments(self) -> None:
        """A shebang, a coding line or a directive would be wrong in the middle of a bundle."""
        for token in tokenize.generate_tokens(io.StringIO(self.text).readline):
            line, column = token.start
            if token.type == tokenize.COMMENT and column == 0:
                opening = line <= 2 and _FILE_COMMENT.match(token.string)
                if opening or token.string.startswith(MARKERS):
                    self._dropped.add(line)

    def _only_for_a_file(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.If(test=test, orelse=[]):
                return ast.unparse(test) == "__name__ == '__main__'"
            case ast.Assign(
                targets=[ast.Name("__all__")], value=ast.List(items) | ast.Tuple(items)
            ):
                if all(isinstance(item, ast.Constant) for item in items):
                    self.exported = [ast.literal_eval(item) for item in items]
                    return self.text.count("__all__") == 1
        return False

    def where(self, node: ast.AST) -> str:
        return f"{self.label}:{getattr(node, 'lineno', 1)}"

    def error(self, node: ast.AST, reason: str) -> SourceError:
        return SourceError(f"{self.where(node)}: {reason}")

    def replace(self, node: Any, text: str) -> None:
        """Put `text`, which has no line break, in place of a node, and of any edit inside it."""
        span = (node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)
        if any(isinstance(outer, ast.JoinedStr) for outer in self.scopes.ancestors(node)):
            # Before Python 3.12, positions inside an f-string may be wrong.
            found = self._lines[span[0] - 1][span[1] : span[3]].decode(errors="replace")
            if re.sub(r"\s", "", found).replace('"', "'") != re.sub(r"\s", "", ast.unparse(node)):
                raise self.error(node, f"move `{ast.unparse(node)}` out of the f-string")
        self._edits[span] = text

    def rename(self, node: Any, old: str, new: str) -> None:
        """Change the name that `node` reads or binds."""
        if isinstance(node, ast.Name):
            self.replace(node, new)
            return
        if isinstance(node, ast.MatchAs | ast.MatchStar):
            line, end = node.end_lineno, node.end_col_offset
            self._edits[line, end - len(old.encode()), line, end] = new
            return
        pattern = re.compile(rb"(?:\b(?:def|class|as)\s+|\*\*\s*)(%b)(?!\w)" % old.encode())
        for line in range(node.lineno, node.end_lineno + 1):
            if found := pattern.search(self._lines[line - 1]):
                self._edits[line, found.start(1), line, found.end(1)] = new
                return
        raise self.error(node, f"`{old}` is also defined in another module; rename one of them")

    def remove(self, statement: ast.stmt) -> None:
        first, last = statement.lineno, statement.end_lineno or statement.lineno
        before = self._lines[first - 1][: statement.col_offset]
        after = self._lines[last - 1][statement.end_col_offset :].strip()
        if before or (after and not after.startswith(b"#")):
            self.replace(statement, "pass")  # it is in a block, or shares its line
        else:
            self._dropped.update(range(first, last + 1))

    def edited_lines(self) -> list[Line]:
        lines, dropped = list(self._lines), set(self._dropped)
        outermost: list[tuple[int, int, int, int]] = []
        for span in sorted(self._edits, key=lambda s: (s[0], s[1], -s[2], -s[3])):
            if not outermost or span[:2] >= outermost[-1][2:]:
                outermost.append(span)
        for span in reversed(outermost):
            first, start, last, end = span
            text = self._edits[span].encode()
            lines[first - 1] = lines[first - 1][:start] + text + lines[last - 1][end:]
            dropped.update(range(first + 1, last + 1))
        return [
            Line(line.decode(), self.label, number)
            for number, line in enumerate(lines, 1)
            if number not in dropped
        ]
