"""Rewrites the few pieces of CUDA syntax that a header cannot turn into C++.

The input is preprocessed, so comments, macros and inactive branches are gone. System headers are
left alone, and every rewrite keeps the line count, so that messages name the original lines.
"""

import re
from collections.abc import Callable

NOT_EMULABLE = "cannot be emulated: "

_LINE_MARK = re.compile(r'^# (\d+) "(.*)"([ \d]*)$', re.MULTILINE)
_LITERAL = r"""R"(?P<d>[^\s()\\]*)\((?s:.*?)\)(?P=d)"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'"""
_ALIGNMENT = re.compile(r"\balignas\s*\(((?:[^()]|\([^()]*\))*)\)")
_SHARED = re.compile(r"(?:\bextern\b[^;{}]*?)?\b(?P<keyword>__shared__)\b(?P<rest>[^;]*);")
_PER_BLOCK = 'thread_local __attribute__((tls_model("global-dynamic"), used))'
_EXTERN = re.compile(r"\bextern\b")
_FIRST_LENGTH = re.compile(r"\w\s*\[([^\]]*)\]")
_ASM = re.compile(r'\b(?:asm|__asm|__asm__)\b\s*(?:volatile|__volatile__)?\s*(?=\(\s*")')
_OPEN_LOOP = re.compile(r"\bwhile\s*\((?!\s*(?:0|false)\s*\)|[\w:<>\s]+[\s*&]+\w+\s*=[^=])")
_ENDLESS_FOR = re.compile(r"\bfor\s*\(([^;()]*);(?=\s*;)")


class NotEmulableError(Exception):
    """The source needs something that the emulator lacks. The message says what."""

    def __init__(self, reason: str) -> None:
        super().__init__(NOT_EMULABLE + reason)


class _Unit:
    """Source text, with a same-length mask in which literals and system headers are blank."""

    def __init__(self, text: str) -> None:
        self.text = text
        pieces, done, in_system = [], 0, False
        for mark in [*_LINE_MARK.finditer(text), None]:
            piece = text[done : mark.start() if mark else None]
            blanked = " " * len(piece) if in_system else re.sub(_LITERAL, _blank_literal, piece)
            pieces.append(blanked)
            if mark:
                pieces.append(" " * len(mark[0]))
                done, in_system = mark.end(), "3" in mark[3].split()
        self.mask = "".join(pieces)
        self._edits: list[tuple[int, int, str]] = []

    def replace(self, start: int, end: int, text: str) -> None:
        self._edits.append((start, end, text))

    def result(self) -> str:
        pieces, done = [], 0
        for start, end, text in sorted(self._edits):
            pieces += [self.text[done:start], text]
            done = end
        return "".join([*pieces, self.text[done:]])

    def place(self, position: int) -> str:
        *_, mark = _LINE_MARK.finditer(self.text, 0, position)
        return f"{mark[2]}:{int(mark[1]) + self.text.count(chr(10), mark.end() + 1, position)}"

    def partner(self, position: int) -> int:
        """The position of the bracket that pairs with the one at `position`."""
        this = self.mask[position]
        other, step = {"(": (")", 1), ")": ("(", -1), ">": ("<", -1), "]": ("[", -1)}[this]
        depth = 0
        for i in range(position, len(self.mask) if step > 0 else -1, step):
            depth += (self.mask[i] == this) - (self.mask[i] == other)
            if depth == 0:
                return i
        raise SyntaxError(f"{self.place(position)}: unbalanced `{this}`")


def _blank_literal(literal: re.Match[str]) -> str:
    return '"' + " " * (len(literal[0]) - 2) + '"'


def _shared_variables(unit: _Unit) -> None:
    """Each becomes thread-local, which the runtime turns into a copy for each block."""
    for found in _SHARED.finditer(unit.mask):
        unit.replace(*found.span("keyword"), _PER_BLOCK)
        # In the middle of a declaration only the attribute form of an alignment is allowed.
        for alignment in _ALIGNMENT.finditer(unit.mask, *found.span("rest")):
            unit.replace(*alignment.span(), f"__attribute__((aligned({alignment[1]})))")
        if extern := _EXTERN.search(unit.mask, *found.span()):
            unit.replace(*extern.span(), "static")
            for length in _FIRST_LENGTH.finditer(unit.mask, *found.span("rest")):
                unit.replace(*length.span(1), "emu::kDynamicLength")


def _kernel_name_start(unit: _Unit, end: int) -> int:
    """Where the expression that names a kernel begins, given where it ends."""
    mask, i = unit.mask, end
    while True:
        while mask[i - 1].isspace():
            i -= 1
        if mask[i - 1] == ")":
            return unit.partner(i - 1)
        if mask[i - 1] in ">]":
            i = unit.partner(i - 1)
            continue
        while mask[i - 1].isalnum() or mask[i - 1] == "_":
            i -= 1
        joint = next((j for j in ("::", "->", ".") if mask.endswith(j, 0, i)), None)
        if joint is None:
            return i
        i -= len(joint)
        if not (mask[i - 1].isalnum() or mask[i - 1] in "_>]"):
            return i


def _launches(unit: _Unit) -> None:
    for found in re.finditer(r"(?<!operator)<<<([^;]*?)>>>\s*\((\s*\))?", unit.mask):
        start = _kernel_name_start(unit, found.start())
        end = unit.partner(unit.mask.index("(", found.end(1)))
        kernel = unit.text[start : found.start()]
        config = unit.text[slice(*found.span(1))]
        gap = "\n" * unit.text.count("\n", found.end(1), found.end())
        call = f"emu::Chevrons({config}).call([&](auto&... emu_a) {{ {kernel}(emu_a...); }}{gap}"
        unit.replace(start, found.end(), call + (")" if found[2] else ", "))
        for null in re.compile(r"\b__null\b").finditer(unit.mask, found.end(), end):
            unit.replace(*null.span(), "nullptr")


def _cooperative_launches(unit: _Unit) -> None:
    cast = r"\(\s*(?:const\s+)?void\s*\*\s*\)|reinterpret_cast<\s*(?:const\s+)?void\s*\*\s*>"
    for found in re.finditer(rf"\bcudaLaunchCooperativeKernel\s*\(\s*({cast})", unit.mask):
        unit.replace(*found.span(1), "")


def _inline_assembly(unit: _Unit) -> None:
    for found in _ASM.finditer(unit.mask):
        end = unit.partner(found.end()) + 1
        statement = unit.text[found.end() : end]
        if not re.match(r'\(\s*""\s*[:)]', statement):
            raise NotEmulableError(f"inline PTX at {unit.place(found.start())}")
        # An empty one only steers the optimiser, with constraints that the host does not know.
        unit.replace(found.end(), end, '("" ::: "memory")' + "\n" * statement.count("\n"))


def _open_loops(unit: _Unit) -> None:
    for found in _OPEN_LOOP.finditer(unit.mask):
        unit.replace(found.end(), found.end(), "emu::loop_turn(), ")
    for found in _ENDLESS_FOR.finditer(unit.mask):
        unit.replace(found.end(), found.end(), "emu::loop_turn(), true")


def _qualifiers(unit: _Unit) -> None:
    # On the host, restrict would let a value outlive a barrier at which another thread changes it.
    for found in re.finditer(r"\b__restrict(?:__)?\b", unit.mask):
        unit.replace(*found.span(), "")
    for found in re.finditer(r"(?<!\()\b__noinline__\b", unit.mask):
        unit.replace(*found.span(), "__attribute__((noinline))")
    if found_dims := re.search(r"\b__cluster_dims__\b", unit.mask):
        raise NotEmulableError(f"__cluster_dims__ at {unit.place(found_dims.start())}")


_REWRITES: tuple[Callable[[_Unit], None], ...] = (
    _inline_assembly,
    _qualifiers,
    _shared_variables,
    _launches,
    _cooperative_launches,
    _open_loops,
)


def translate(preprocessed: str) -> str:
    """Turn preprocessed CUDA into C++ for the emulator's headers."""
    unit = _Unit(preprocessed)
    for rewrite in _REWRITES:
        rewrite(unit)
    return unit.result()
