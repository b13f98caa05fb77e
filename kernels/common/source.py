"""Turn a CUDA file and its local includes into one translation unit.

`#include "x.cuh"` is looked up beside the including file and replaced by that file's text, between
`#line` marks, so that the compiler's messages name the original place. `#include <...>` is left to
the compiler. `#pragma once` becomes an include guard: a header then expands to the same text
wherever it stands, which stays right under `#if` and lets a bundle hold it once.
"""

import re
import zlib
from dataclasses import dataclass
from pathlib import Path

MAX_UNIT_CHARACTERS = 64_000_000
_QUOTED_LIBRARIES = ("cutlass/", "cute/")  # their own examples include them in quotes

# Comments and literals are matched too, so that a directive inside one is passed over.
_TOKEN = re.compile(
    r"""
      ^[ \t]*\#[ \t]*(?:
          include[ \t]*"(?P<include>[^"\n]*)"
        | (?P<once>pragma[ \t]+once)\b
        | (?P<branch>else|elif|endif)\b[^\n/]*
        | (?P<open>if)(?:n?def)?\b
      )
    | //(?:\\\n|[^\n])*
    | /\*.*?\*/
    | R"(?P<delimiter>[^\s()\\]{0,16})\(.*?\)(?P=delimiter)"
    | "(?:\\.|[^"\\\n])*"
    | '(?:\\.|[^'\\\n])'
    """,
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)


class SourceError(ValueError):
    """A source file cannot be used; the message names the file and line."""


@dataclass(frozen=True, eq=False)
class CudaFile:
    """A file's text, in order, with the included file standing in for each local include."""

    path: Path
    label: str
    parts: tuple["str | CudaFile", ...]
    size: int

    def text(self) -> str:
        return "".join(part if isinstance(part, str) else part.text() for part in self.parts)


class CudaReader:
    """Reads CUDA files, each once. `#line` marks name a file by its path, or override `label`."""

    def __init__(self) -> None:
        self.files: dict[Path, CudaFile] = {}  # every file comes after those that it includes
        self._open: list[Path] = []

    def label(self, path: Path) -> str:
        return path.as_posix()

    def text(self, path: Path, wanted_by: str) -> str:
        try:
            return path.read_text(encoding="utf-8-sig")
        except OSError as error:
            advice = "; a library's header takes #include <...>" if self._open else ""
            raise SourceError(
                f"{wanted_by}: cannot read {self.label(path)}: {error.strerror}{advice}"
            ) from None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise SourceError(f"{self.label(path)}:{line}: not UTF-8 text") from None

    def read(self, path: Path, wanted_by: str) -> CudaFile:
        path = path.resolve()
        if path in self._open:
            cycle = " -> ".join(p.name for p in [*self._open[self._open.index(path) :], path])
            raise SourceError(f"{wanted_by}: include cycle: {cycle}")
        if path not in self.files:
            text = self.text(path, wanted_by)
            self._open.append(path)
            try:
                self.files[path] = self._split(path, text if text.endswith("\n") else text + "\n")
            finally:
                self._open.pop()
        return self.files[path]

    def _split(self, path: Path, text: str) -> CudaFile:
        label = self.label(path)
        quoted = label.replace("\\", "\\\\").replace('"', '\\"')
        parts: list[str | CudaFile] = []
        pending, done, once = f'#line 1 "{quoted}"\n', 0, False
        depth = marked_depth = 0  # open #if blocks, and how many of them hold an include
        for token in _TOKEN.finditer(text):
            if token["open"]:
                depth += 1
            elif token["once"]:
                pending += text[done : token.start()]
                done, once = token.end(), True
            elif (name := token["include"]) is not None:
                if name.startswith(_QUOTED_LIBRARIES) and not (path.parent / name).exists():
                    continue
                line = text.count("\n", 0, token.start()) + 1
                parts.append(pending + text[done : token.start()])
                parts.append(self.read(path.parent / name, f"{label}:{line}"))
                pending, done, marked_depth = f'#line {line} "{quoted}"\n', token.end(), depth
            elif token["branch"]:
                # The compiler counts the lines of a skipped include but ignores its marks.
                end = text.index("\n", token.end()) + 1
                rest = text[token.end() : end]
                if depth <= marked_depth and rest.count("/*") == rest.count("*/"):
                    line = text.count("\n", 0, end) + 1
                    pending += f'{text[done:end]}#line {line} "{quoted}"\n'
                    done = end
                depth -= token["branch"] == "endif"
                marked_depth = min(marked_depth, depth)
        parts.append(pending + text[done:])
        if once:
            guard = f"POPKIT_ONCE_{zlib.crc32(label.encode()):08X}"
            parts[0] = f"#ifndef {guard}\n#define {guard}\n{parts[0]}"
            parts[-1] = f"{parts[-1]}#endif\n"
        size = sum(len(part) if isinstance(part, str) else part.size for part in parts)
        if size > MAX_UNIT_CHARACTERS:
            raise SourceError(f"{label}: its includes expand past {MAX_UNIT_CHARACTERS} characters")
        return CudaFile(path, label, tuple(parts), size)


def cuda_source(anchor: str, name: str) -> str:
    """The CUDA file `name`, beside the Python file `anchor`, with its local includes expanded.

    Call it as `cuda_source(__file__, "x.cu")`: `popkit bundle` replaces such calls by the text.
    """
    return CudaReader().read(Path(anchor).parent / name, anchor).text()
