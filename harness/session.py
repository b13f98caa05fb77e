"""The submission and its problem inside the child."""

import importlib
import inspect
import random
import time
from collections.abc import Callable
from dataclasses import asdict
from types import ModuleType
from typing import Any

import numpy
import torch

from popkit.harness import card
from popkit.harness.emulator import activate, steps
from popkit.harness.results import Failure, SubmissionError
from popkit.task.errors import InputError, suggest
from popkit.task.spec import Spec, format_spec


class Session:
    """What lives from one request of the parent to the next."""

    reference: ModuleType
    kernel: Callable[[Any], Any]

    def __init__(self) -> None:
        # The case that is being timed.
        self.workload: Any = None

    def generate(self, spec: Spec) -> Any:
        arguments = {key: tuple(v) if isinstance(v, list) else v for key, v in spec.items()}
        return self.reference.generate_input(**arguments)


def describe(session: Session) -> dict[str, Any]:
    return asdict(card.describe())


def emulated_steps(session: Session) -> int:
    return steps()


def survey(session: Session, specs: list[Spec]) -> list[dict[str, Any] | None]:
    """Import the problem, refuse any spec that it would, and give each one's cost if it has one."""
    try:
        session.reference = importlib.import_module("reference")
        signature = inspect.signature(session.reference.generate_input)
    except Exception as error:
        raise InputError(f"the problem's reference cannot be loaded: {error!r}") from None
    if not vars(session.reference).keys() & {"check", "check_implementation"}:
        raise InputError("the problem's reference defines no check(data, output)")
    cost = getattr(session.reference, "cost", None)
    keys = [p.name for p in signature.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
    costs = []
    for spec in specs:
        try:
            if keys and (unknown := [key for key in spec if key not in keys]):
                raise InputError(f"unknown key '{unknown[0]}'; {suggest(unknown[0], keys)}")
            signature.bind(**spec)
            costs.append(asdict(cost(**spec)) if cost else None)
        except (InputError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"spec '{format_spec(spec)}': {error}") from None
    return costs


def load(session: Session, seed: int) -> float:
    """Import the submission, which builds its kernels. Returns the seconds that took."""
    if not card.present():
        activate()
    random.seed(seed)
    numpy.random.seed(seed)
    torch.manual_seed(seed)
    start = time.monotonic()
    module = importlib.import_module("submission")
    if not callable(getattr(module, "custom_kernel", None)):
        raise SubmissionError(Failure("import error", "the file defines no custom_kernel"))
    session.kernel = module.custom_kernel
    seconds = time.monotonic() - start
    card.wake()
    return seconds
