"""The platform's rules for an upload's name, bytes and words; and all the checks together."""

from collections.abc import Iterator
from pathlib import Path

from better_profanity import profanity

from popkit.tools.hosted import BANNED_WORD, MAX_UPLOAD_BYTES, UPLOAD_SUFFIXES
from popkit.tools.linter.code import check_code
from popkit.tools.linter.directives import check_directives
from popkit.tools.linter.finding import Finding
from popkit.tools.linter.guard import check_guard
from popkit.tools.linter.request import Upload


def lint_upload(upload: Upload) -> list[Finding]:
    """Every finding, errors first."""
    findings = [*_check_name(upload.path), *_check_content(upload)]
    return sorted(findings, key=lambda finding: (finding.severity, finding.line))


def _check_name(path: Path) -> Iterator[Finding]:
    if path.suffix not in UPLOAD_SUFFIXES:
        message = f"the name ends in none of {', '.join(UPLOAD_SUFFIXES)}"
        yield Finding("error", "file-name", 0, message, "rename it to end in .py")
    elif path.suffix != ".py":
        message = "this would upload, but every board runs its upload as submission.py"
        yield Finding("error", "file-name", 0, message, "call the CUDA code from a Python file")
    if profanity.contains_profanity(path.name):
        message = f"the platform's profanity filter flags the name {path.name!r}"
        yield Finding("error", "file-name", 0, message, "rename it, to submission.py for example")


def _check_content(upload: Upload) -> Iterator[Finding]:
    path, content = upload.path, upload.content
    if not content:
        yield Finding("error", "size", 0, "the file is empty", "save it, or bundle it again")
        return
    if len(content) > MAX_UPLOAD_BYTES:
        message = f"the file is over the limit of {MAX_UPLOAD_BYTES:,} bytes"
        yield Finding("error", "size", 0, message, "remove unused code or embedded data")
        return
    try:
        text = content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        message = f"byte 0x{content[error.start]:02x} is not UTF-8"
        yield Finding("error", "encoding", line, message, "save the file as UTF-8")
        return
    yield from _check_words(text)
    yield from check_directives(text, upload)
    if path.suffix == ".py" or path.suffix not in UPLOAD_SUFFIXES:
        yield from check_code(content, path.parent)
    yield from check_guard(text)


def _check_words(text: str) -> Iterator[Finding]:
    for number, line in enumerate(text.split("\n"), 1):
        column = line.lower().find(BANNED_WORD)
        if column >= 0:
            excerpt = line[max(column - 30, 0) : column + 30].strip()
            yield Finding(
                "error",
                "banned-word",
                number,
                f"{BANNED_WORD!r} is refused anywhere, in any letter case: {excerpt}",
                "reword a comment, use <cstdio> for output, and launch on the default queue; "
                "other queues are against the rules however they are spelled",
            )
