"""The process that holds a submission: it serves the parent's requests, a JSON line each."""

import faulthandler
import json
import os
import pkgutil
import signal
import sys
import traceback
from dataclasses import asdict, replace
from typing import Any

from popkit.harness import card
from popkit.harness.causes import demand_for_cuda, diagnose
from popkit.harness.results import Cause, Failure, SubmissionError
from popkit.harness.session import Session, load
from popkit.task.errors import InputError


def _traceback(error: BaseException) -> str:
    """Without the frames of the harness and the import system, which tell the user nothing."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame
        for frame in report.stack
        if not any(part in frame.filename for part in ("popkit/harness/", "importlib"))
    ]
    return "".join(report.format())


def _diagnose(error: BaseException, default: Cause) -> Failure:
    """A case is skipped for want of a GPU only where there is none."""
    failure = diagnose(f"{type(error).__name__}: {error}", _traceback(error), default)
    if card.present():
        return replace(failure, cause=default) if failure.cause == "needs a GPU" else failure
    if test := demand_for_cuda(error):
        return Failure("needs a GPU", f"it stops at `{test}`; the emulator has CPU tensors")
    return failure


def _answer(session: Session, request: dict[str, Any]) -> dict[str, Any]:
    function = pkgutil.resolve_name(request["function"])
    try:
        return {"value": function(session, **request["arguments"])}
    except InputError as error:
        return {"bad_input": str(error)}
    except SubmissionError as error:
        return {"failure": asdict(error.failure), "shares": error.shares, "healthy": True}
    except BaseException as error:  # a submission may call sys.exit
        failure = _diagnose(error, "import error" if function is load else "exception")
        return {"failure": asdict(failure), "shares": {}, "healthy": card.healthy()}


def main() -> None:
    # The pipes are the harness's alone: the submission reads an empty input and inherits neither.
    requests = os.fdopen(os.dup(sys.stdin.fileno()))
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    answers = os.fdopen(int(os.environ.pop("POPCORN_FD")), "w", buffering=1)
    os.set_inheritable(answers.fileno(), False)
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    session = Session()
    for line in requests:
        answers.write(json.dumps(_answer(session, json.loads(line))) + "\n")


if __name__ == "__main__":
    main()
