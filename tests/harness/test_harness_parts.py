"""The harness's arithmetic and text handling, without a child process."""

from pathlib import Path

import pytest
import torch

from popkit.harness.calls import same_bits
from popkit.harness.causes import diagnose
from popkit.harness.results import Machine, Run, Stats
from popkit.harness.runs import Clock, note_import_time
from popkit.harness.scoring import combine, within_noise
from popkit.harness.stage import Submission
from popkit.harness.tracing import timeline
from popkit.harness.variants import make_variants
from popkit.task.board import is_card


def test_statistics_are_the_boards():
    assert Stats.of([1, 2, 6]) == Stats(3, 3, 7**0.5, 7**0.5 / 3**0.5, 1, 6)
    assert Stats.of([2]) == Stats(1, 2, 0, 0, 2, 2)


@pytest.mark.parametrize(("ranking", "expected"), [("geom", 4), ("mean", 5), ("last", 8)])
def test_scores(ranking, expected):
    assert combine(ranking, [2, 8]) == pytest.approx(expected)


def test_noise_follows_the_spread():
    steady, noisy = Stats.of([1.0, 1.001, 0.999]), Stats.of([1.0, 1.2, 0.95])
    assert within_noise([steady], [noisy])
    assert not within_noise([steady], [Stats.of([noisy.mean] * 3)])
    assert within_noise([Stats.of([1.0])], [Stats.of([1.005])])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("é = 1; N = (1 +\r\n 2)  # é\r\nNN = 3", "é = 1; N = (7)  # é\r\nNN = 3"),
        ("\ufeffN: int = 2\ndef f():\n    N = 3", "\ufeffN: int = 7\ndef f():\n    N = 3"),
        (
            "'''\n#define N 4  // tile\n#define NN 4'''",
            "'''\n#define N 7  // tile\n#define NN 4'''",
        ),
        (
            "'constexpr int M = N, N = max(1, 2), K = f(N);'",
            "'constexpr int M = N, N = 7, K = f(N);'",
        ),
        ("'const int N = 1; const bool b = N == 1;'", "'const int N = 7; const bool b = N == 1;'"),
    ],
)
def test_set_changes_the_definition_alone(before, after):
    (variant,) = make_variants(Submission(Path("a.py"), before.encode()), {"N": ["7"]})
    assert variant.source.decode() == after


def test_set_gives_every_combination():
    variants = make_variants(Submission(Path("a.py"), b"A = 0\nB = 0"), {"A": "12", "B": "34"})
    assert [v.source for v in variants] == [
        b"A = %d\nB = %d" % (a, b) for a in (1, 2) for b in (3, 4)
    ]


def test_a_profile_holds_only_the_call():
    spans = [("generator", 0, 9), ("spin_kernel", 10, 11), ("cold", 12, 50), ("flush", 60, 70)]
    spans += [("spin_kernel", 70, 80), ("second", 107, 110), ("first", 100, 105)]
    first, second = timeline(spans)
    assert (first.name, first.start, first.gap, second.name) == ("first", 0, 0, "second")
    assert (second.start, second.duration, second.gap) == pytest.approx((7e-6, 3e-6, 2e-6))


@pytest.mark.parametrize(
    ("error", "cause", "message"),
    [
        ("AcceleratorError: CUDA error: misaligned address\nadvice", "CUDA fault", "address"),
        ("OutOfMemoryError: CUDA out of memory.", "out of memory", "memory."),
        ("BuildError: nvcc failed:\na.cu(3): warning: x\na.cu(4): error: y", "compile error", "y"),
    ],
)
def test_causes(error, cause, message):
    failure = diagnose(error, "", "exception")
    assert failure.cause == cause and failure.message.endswith(message)


def test_a_build_past_the_platforms_limit_is_noted():
    run = Run("test", "eigh", "a.py", "", {}, Machine("3", "2", 1, gpu="H100"), [])
    note_import_time(run, 119)
    assert not run.notes
    note_import_time(run, 130)
    assert "130 s" in run.notes[0] and "120 s" in run.notes[0]


def test_cases_still_get_time_after_the_stage_has_none():
    assert (Clock(900).case_limit(), Clock(-1).case_limit(), Clock(9, 2).case_limit()) == (
        180,
        20,
        2,
    )


def test_bits_are_compared_whatever_the_strides():
    values = torch.tensor([[1.0, float("nan")], [-0.0, 2.0]])
    for view in (values.mT, values[:, 1], values[:1, 0], values[0, 0], (1j * values).conj()):
        assert same_bits(view, view.clone())
    assert not same_bits(values[1, 0], torch.tensor(0.0))


def test_the_platform_s_names_for_cards():
    assert is_card("A100", "NVIDIA A100-SXM4-80GB") and is_card("NVIDIA", "NVIDIA B200")
    assert not is_card("NVIDIA", "NVIDIA H100") and not is_card("L4", "NVIDIA L40S")


def test_triton_without_a_card_is_no_failure():
    error = "RuntimeError: 0 active drivers ([]). There should only be one."
    assert diagnose(error, "", "exception").cause == "needs a GPU"
