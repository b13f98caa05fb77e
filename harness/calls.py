"""Calling the kernel as the board does, and checking what it did. Runs in the child."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from popkit.harness import card
from popkit.harness.results import Failure, SubmissionError
from popkit.harness.session import Session
from popkit.reference.gates import Verdict
from popkit.task.spec import Spec

_OUTPUT_REUSED = Failure(
    "output reused",
    "two calls returned the same memory; the ranked run keeps several results at once, so "
    "allocate the output in each call",
)
_INPUT_OVERWRITTEN = Failure(
    "input overwritten",
    "custom_kernel changed its input; the ranked run passes the same tensors again in every "
    "repeat, so work on a copy",
)


def tensors(value: Any) -> Iterator[torch.Tensor]:
    """The tensors in an input or an output, however they are nested."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors(item)


def clone(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.clone()
    if isinstance(value, dict):
        return {key: clone(item) for key, item in value.items()}
    return type(value)(map(clone, value)) if isinstance(value, tuple | list) else value


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    # A lone element counts as contiguous whatever its stride, which `view` would refuse.
    packed = tensor.detach().resolve_conj().contiguous()
    return packed.as_strided((packed.numel(),), (1,)).view(torch.uint8)


def same_bits(first: Any, second: Any) -> bool:
    return all(
        a.shape == b.shape and torch.equal(_bytes(a), _bytes(b))
        for a, b in zip(tensors(first), tensors(second), strict=True)
    )


def judge(session: Session, data: Any, output: Any) -> Verdict:
    if hasattr(session.reference, "check"):
        verdict: Verdict = session.reference.check(data, output)
        return verdict
    # A hosted problem answers with (passed, message), or with a message that is empty if so.
    answer = session.reference.check_implementation(clone(data), output)
    passed, message = answer if isinstance(answer, tuple) else (not answer, answer)
    return Verdict(bool(passed), message=str(message))


def spoils_input(session: Session, original: Any, given: Any) -> bool:
    """Whether a call has changed a tensor whose values matter.

    Some problems pass a buffer for the result: their reference writes it, or does not need it.
    """
    if same_bits(original, given):
        return False
    try:
        theirs, blanked = clone(original), clone(original)
        session.reference.ref_kernel(theirs)
        versions = zip(*map(tensors, (original, given, theirs, blanked)), strict=True)
        for before, ours, allowed, blank in versions:
            if not same_bits(before, ours) and same_bits(before, allowed):
                blank.zero_()
        if same_bits(original, blanked):
            return False
        return not judge(session, original, session.reference.ref_kernel(blanked)).passed
    except Exception:  # There is no reference kernel, or it cannot do without those values.
        return True


def require_pass(verdict: Verdict, shares: dict[str, float] | None = None) -> None:
    if not verdict.passed:
        failure = Failure("wrong result", verdict.message, gate=verdict.gate)
        raise SubmissionError(failure, shares or verdict.shares)


def _require_own_memory(outputs: Sequence[Any]) -> None:
    addresses = [
        {t.data_ptr() for t in tensors(output) if type(t) is torch.Tensor and t.numel()}
        for output in outputs
    ]
    if len(set().union(*addresses)) < sum(map(len, addresses)):
        raise SubmissionError(_OUTPUT_REUSED)


def require_separate(
    originals: Sequence[Any], given: Sequence[Any], outputs: Sequence[Any]
) -> None:
    """The calls wrote neither their inputs nor each other's results."""
    _require_own_memory(outputs)
    if not same_bits(originals, given):
        raise SubmissionError(_INPUT_OVERWRITTEN)


def is_acceptable(verdict: Verdict, gated: bool) -> bool:
    """Unless `gated`, a finite residual may be above its limit."""
    excess = 1 < verdict.shares.get(verdict.gate or "", 0) < math.inf
    return verdict.passed or (excess and not gated)


def check_calls(
    session: Session,
    originals: Sequence[Any],
    given: Sequence[Any],
    outputs: Sequence[Any],
    gated: bool = True,
) -> dict[str, float]:
    """Check calls that were all made before any was looked at. Returns the worst shares."""
    require_separate(originals, given, outputs)
    shares: dict[str, float] = {}
    for original, output in zip(originals, outputs, strict=True):
        verdict = judge(session, original, output)
        shares |= {gate: max(used, shares.get(gate, 0)) for gate, used in verdict.shares.items()}
        if not is_acceptable(verdict, gated):
            require_pass(verdict, shares)
    return shares


def call_and_check(
    session: Session, inputs: Sequence[Any], gated: bool = True
) -> tuple[list[Any], dict[str, Any]]:
    """Call the kernel on a clone of each input, then check. Returns the results and a report."""
    given = clone(inputs)
    card.synchronize()
    outputs, extra_bytes = card.with_peak_memory(lambda: [session.kernel(data) for data in given])
    card.synchronize()
    shares = check_calls(session, inputs, given, outputs, gated)
    return outputs, {"shares": shares, "extra_bytes": extra_bytes}


def test_case(session: Session, spec: Spec, calls: int) -> dict[str, Any]:
    """An official test. A second call on the same input shows a reused output."""
    return call_and_check(session, [session.generate(spec)] * calls)[1]


def check_repeat(session: Session, spec: Spec) -> None:
    """Look for a reused output or an overwritten input, and for nothing else."""
    original = session.generate(spec)
    given = [clone(original), clone(original)]
    outputs = [session.kernel(data) for data in given]
    card.synchronize()
    _require_own_memory(outputs)
    if spoils_input(session, original, given[0]):
        raise SubmissionError(_INPUT_OVERWRITTEN)
