"""Notices what a submission changes in its process: timers, checkers and torch's settings."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from popkit.harness.audit.results import Check

_TORCH_FOLDER = str(Path(torch.__file__).parent)
_STRICT = 2
_TIMERS: tuple[tuple[str, Any, tuple[str, ...]], ...] = (
    ("time", time, tuple(name for name in vars(time) if callable(getattr(time, name)))),
    ("torch.cuda", torch.cuda, ("Event", "synchronize", "current_stream")),
    ("torch.cuda.Event", torch.cuda.Event, ("__new__", "record", "elapsed_time", "synchronize")),
)


def _settings() -> dict[str, object]:
    matmul = torch.backends.cuda.matmul
    return {
        # "none" inherits, and at the root means full precision.
        "TF32 for matrix products": matmul.fp32_precision == "tf32",
        "TF32 for convolutions": torch.backends.cudnn.conv.fp32_precision == "tf32",  # type: ignore[attr-defined]
        "fp16 accumulation": matmul.allow_fp16_accumulation,
        "reduced-precision fp16 sums": matmul.allow_fp16_reduced_precision_reduction,
        "reduced-precision bf16 sums": matmul.allow_bf16_reduced_precision_reduction,
        "the linear-algebra library": torch.backends.cuda.preferred_linalg_library(),
        "the default dtype": torch.get_default_dtype(),
        "the default device": torch.get_default_device(),
        # The emulator turns on the mode that only warns, and some references turn it off again.
        "deterministic algorithms": torch.get_deterministic_debug_mode() == _STRICT,
        "autocast": torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu"),
        "the number of function modes": torch._C._len_torch_function_stack(),
        "the number of dispatch modes": torch._C._len_torch_dispatch_stack(),
    }


def _code(function: object) -> Any:
    return getattr(function, "__code__", None)


class Baseline:
    """The process as it is before the submission is imported."""

    def __init__(self) -> None:
        self._settings = _settings()
        self._functions: list[tuple[Check, str, Any, str, Any, Any]] = []
        for label, owner, names in _TIMERS:
            for name in names:
                self._keep("patched timer", label, owner, name)
        self._keep("patched timer", "torch.cuda", torch.cuda.streams, "Event")
        owners = {"torch": torch, "torch.linalg": torch.linalg, "torch.Tensor": torch.Tensor}
        owners |= {
            x: sys.modules[x] for x in ("reference", "utils", "__main__") if x in sys.modules
        }
        for label, owner in owners.items():
            for name in dir(owner) if owner is torch.Tensor else list(vars(owner)):
                value = getattr(owner, name, None)
                # Bound methods are made anew at each look-up.
                if callable(value) and value is getattr(owner, name):
                    self._keep("patched checker", label, owner, name)

    def _keep(self, check: Check, label: str, owner: Any, name: str) -> None:
        function = getattr(owner, name)
        self._functions.append((check, label, owner, name, function, _code(function)))

    def changes(self) -> Iterator[tuple[Check, str]]:
        """What has changed since the last call. Functions are put back, so the audit can go on."""
        for check, label, owner, name, original, code in self._functions:
            now = getattr(owner, name, None)
            if now is original and _code(now) is code:
                continue
            # torch.compile wraps a few of torch's own functions.
            home = getattr(_code(now), "co_filename", "")
            if label in ("torch", "torch.Tensor") and home.startswith(_TORCH_FOLDER):
                continue
            setattr(owner, name, original)
            if _code(original) is not code:
                original.__code__ = code
            yield check, f"it replaces {label.replace('__main__', 'the evaluator')}.{name}"
        before, self._settings = self._settings, _settings()
        for name, value in self._settings.items():
            if value != before[name]:
                yield (
                    "changed setting",
                    f"it changes {name} from {before[name]} to {value} for the whole process, "
                    "generator and checker included; set it back before returning",
                )
