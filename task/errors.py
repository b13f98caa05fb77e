"""The one exception that means "the user's input is wrong", as opposed to a failed submission."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """Bad usage or input. Its message is complete: commands print it and exit with 2."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: its likely meaning, or all that are known."""
    names = list(known)
    close = difflib.get_close_matches(word.lower(), names, n=1)
    return f"did you mean '{close[0]}'?" if close else f"known: {', '.join(names)}"
