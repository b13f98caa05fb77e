"""The parent's handle on the process that holds a submission."""

import json
import signal
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from popkit.harness.causes import diagnose_death
from popkit.harness.process import OUTPUT_LIMIT, Child
from popkit.harness.results import Failure, Machine, SubmissionError
from popkit.harness.stage import Submission, stage, unstage
from popkit.reference.cost import Cost
from popkit.task.board import Board
from popkit.task.errors import InputError
from popkit.task.spec import Spec

CHILD_MODULE = "popkit.harness.child"
# For starting Python and importing torch and the problem.
START_SECONDS = 300
DEFAULT_SEED = 42
_STACK_SECONDS = 5
_SIZING_SECONDS = 30


class Worker:
    """Stages a submission and calls functions in its process, which restarts after a crash.

    Entering starts the process and returns at once, so several workers start side by side.
    `prefix` is a command to run the process under, and `env` adds to its environment.
    """

    def __init__(
        self,
        board: Board,
        submission: Submission,
        *,
        env: Mapping[str, str] | None = None,
        prefix: Sequence[str] = (),
        seed: int | None = None,
    ) -> None:
        self.board, self.submission = board, submission
        self.import_limit: float = max(board.timeouts.test, board.timeouts.benchmark)
        self.env, self._prefix, self._seed = env or {}, prefix, seed or DEFAULT_SEED
        self._child: Child | None = None
        self._waiting = False
        self._loaded = False
        self._output = ""

    def __enter__(self) -> Self:
        self._staging = tempfile.TemporaryDirectory(prefix="popkit-", ignore_cleanup_errors=True)
        self.folder = Path(self._staging.name).resolve()
        try:
            stage(self.board, self.submission, self.folder)
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._staging.cleanup()

    def machine(self) -> Machine:
        return Machine(**self._ask_of_problem("describe"))

    def survey(self, specs: Sequence[Spec]) -> list[Cost | None]:
        """Raises InputError for a spec that the problem refuses."""
        return [cost and Cost(**cost) for cost in self._ask_of_problem("survey", specs=specs)]

    def least_memory(self, spec: Spec, enough: int) -> int:
        """Bytes of the card that the generator surely needs, counted until they pass `enough`."""
        self._send("popkit.harness.sizing:least_memory", spec=spec, enough=enough)
        try:
            return int(self._receive(_SIZING_SECONDS))
        except SubmissionError:
            return 0

    def begin_load(self) -> None:
        """Start importing the submission, without waiting for it."""
        if not self._loaded:
            self.survey([])
            self._send("popkit.harness.session:load", seed=self._seed)
            self._loaded = True

    def load(self) -> float:
        """Wait until the submission is imported. Returns the seconds that its import took."""
        self.begin_load()
        if self._waiting:
            try:
                self._import_seconds = float(self._receive(self.import_limit))
            except SubmissionError:
                self.stop()
                raise
        return self._import_seconds

    def call(self, function: str, timeout: float, **arguments: Any) -> Any:
        """Run `function(session, **arguments)`, named as 'module:name', beside the submission.

        Arguments and result are JSON values. Whatever goes wrong raises SubmissionError.
        """
        self.load()
        self._send(function, **arguments)
        return self._receive(timeout)

    def output(self) -> str:
        """What the process has printed since the last call."""
        text, self._output = self._output + self._fresh_output(), ""
        return text[-2 * OUTPUT_LIMIT :]

    def stop(self, grace: float = 0) -> None:
        """End the process, after `grace` seconds in which it may exit by itself."""
        if self._child:
            try:
                if grace:
                    self._child.wait(grace)
                self._output += self._fresh_output()
            finally:
                self._child.close()
                self._child, self._loaded, self._waiting = None, False, False

    def _start(self) -> Child:
        if self._child is None:
            command = [*self._prefix, sys.executable, "-m", CHILD_MODULE]
            self._child = Child(command, self.folder, self.env)
        return self._child

    def _ask_of_problem(self, name: str, **arguments: Any) -> Any:
        """A request made before the submission is imported, so that no failure is its fault."""
        self._send(f"popkit.harness.session:{name}", **arguments)
        try:
            return self._receive(START_SECONDS)
        except SubmissionError as error:
            failure = error.failure
            raise InputError(f"cannot start: {failure.message}\n{failure.detail}".strip()) from None

    def _send(self, function: str, **arguments: Any) -> None:
        self._start().write(json.dumps({"function": function, "arguments": arguments}))
        self._waiting = True

    def _receive(self, timeout: float) -> Any:
        child = self._start()
        try:
            line = child.read(timeout)
        except TimeoutError:
            raise SubmissionError(self._hang(child, timeout)) from None
        if line is None:
            failure = diagnose_death(self.output(), child.ending())
            self.stop()
            raise SubmissionError(failure)
        self._waiting = False
        answer = json.loads(line)
        if "bad_input" in answer:
            raise InputError(answer["bad_input"])
        if "failure" in answer:
            if not answer["healthy"]:
                self.stop()
            fields = answer["failure"]
            fields |= {key: self._unstage(fields[key]) for key in ("message", "detail")}
            raise SubmissionError(Failure(**fields), answer["shares"])
        return answer["value"]

    def _hang(self, child: Child, timeout: float) -> Failure:
        self._output += self._fresh_output()
        child.signal(signal.SIGUSR1)
        # A busy machine may take a while to deliver the signal. The stack ends in runpy.
        printed, deadline = "", time.monotonic() + _STACK_SECONDS
        while "in _run_module_as_main" not in printed and time.monotonic() < deadline:
            time.sleep(0.05)
            printed += self._fresh_output()
        stack = [line for line in printed.splitlines() if "popkit/harness" not in line]
        self.stop()
        return Failure("timeout", f"no answer within {timeout:.3g} s", "\n".join(stack))

    def _fresh_output(self) -> str:
        return self._unstage(self._child.output()) if self._child else ""

    def _unstage(self, text: str) -> str:
        return unstage(text, self.folder, self.submission, self.board)
