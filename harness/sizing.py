"""The memory that a generator needs, found on tensors that hold none. Runs in the child."""

import gc
import importlib
import time
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from popkit.harness.calls import tensors
from popkit.harness.session import Session
from popkit.task.spec import Spec

# A generator may loop over rows. What it has allocated by this time has to do.
_SECONDS = 1.0


class _Tally(TorchDispatchMode):
    """Adds up the live tensors on the card, and ends the generator once they pass `enough`."""

    def __init__(self, enough: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.peak, self._enough = 0, enough
        self._storages: WeakSet[torch.UntypedStorage] = WeakSet()
        self._spent = 0.0
        self._seen: set[Any] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        start = time.monotonic()
        result = func(*args, **(kwargs or {}))
        # An operator's first use may import much of torch.
        self._spent += time.monotonic() - start if func in self._seen else 0
        self._seen.add(func)
        self._storages.update(t.untyped_storage() for t in tensors(result) if t.is_cuda)
        if self._live() > self._enough:
            gc.collect()
        self.peak = max(self.peak, self._live())
        if self.peak > self._enough or self._spent > _SECONDS:
            raise InterruptedError
        return result

    def _live(self) -> int:
        return sum(storage.nbytes() for storage in self._storages)


def least_memory(session: Session, spec: Spec, enough: int) -> int:
    """A lower bound: a generator that reads a value, or fails, is followed only that far."""
    tally = _Tally(enough)
    with suppress(Exception):
        session.reference = importlib.import_module("reference")
        with FakeTensorMode(allow_non_fake_inputs=True, allow_fallback_kernels=False), tally:
            session.generate(spec)
    return tally.peak
