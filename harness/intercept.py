"""Profiles the calls that a problem's own evaluator makes. Runs in the evaluator's process."""

import importlib.util
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.autograd.profiler_util import EventList

from popkit.harness.stage import STAGED_NAME, TRACES_NAME
from popkit.harness.tracing import ncu_call, traced_call
from popkit.task.files import write_atomically

_ENTRY_POINTS = ("custom_kernel", "cross_entropy_forward", "cross_entropy_backward")


class _Recorder:
    """Keeps the launches of each entry point's first call in a file; None until it returns."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._traces: dict[str, list[dict[str, Any]] | None] = {}

    def wrap(self, name: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            # A later call, or one that the submission makes itself.
            if name in self._traces or None in self._traces.values() or options:
                return kernel(*arguments, **options)
            self._keep(name, None)
            if os.environ.get("POPCORN_NCU") == "1":
                # Not every evaluator opens the range that the platform asks ncu for.
                with torch.cuda.nvtx.range("custom_kernel"):
                    result = ncu_call(kernel, *arguments)
                self._keep(name, [])
            else:
                result, launches = traced_call(kernel, *arguments)
                self._keep(name, launches)
            return result

        return call

    def _keep(self, name: str, launches: list[dict[str, Any]] | None) -> None:
        self._traces[name] = launches
        write_atomically(self._file, json.dumps(self._traces))


def _idle_torch_profiler() -> None:
    """Some evaluators start it round the call, and a process can have only one profiler."""
    for name in ("start", "stop", "key_averages"):
        setattr(torch.profiler.profile, name, lambda *_, **__: EventList())


def install(stand_in: str) -> None:
    """Put the submission in the place of the package that is being imported from `stand_in`."""
    source = Path(stand_in).parent.with_name(STAGED_NAME)
    spec = importlib.util.spec_from_file_location(source.stem, source)
    assert spec and spec.loader
    module = sys.modules[source.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    _idle_torch_profiler()
    recorder = _Recorder(source.with_name(TRACES_NAME))
    for name in _ENTRY_POINTS:
        if hasattr(module, name):
            setattr(module, name, recorder.wrap(name, getattr(module, name)))
