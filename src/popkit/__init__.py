"""Test, time and bundle submissions to GPU MODE's kernel leaderboards."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from popkit.tools.api import (
        Audit,
        CaseResult,
        InputError,
        Run,
        audit,
        bench,
        load,
        profile,
        test,
    )

__version__ = "0.1.0"
__all__ = ["Audit", "CaseResult", "InputError", "Run", "audit", "bench", "load", "profile", "test"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `popkit --help` loads nothing but click.
    if name not in __all__:
        raise AttributeError(f"module 'popkit' has no attribute {name!r}")
    from popkit.tools import api

    return getattr(api, name)
