"""Scores, floors, and whether two times really differ."""

import math
import statistics
from collections.abc import Sequence

from popkit.harness.results import CaseResult, Machine, Stats
from popkit.reference.cost import Cost
from popkit.task.board import Board

# Repeats in one process share their addresses and clocks, so their spread understates how far
# two processes running the same code can differ.
NOISE_FLOOR = 0.01


def combine(ranking_by: str, times: Sequence[float]) -> float:
    if ranking_by == "last":
        return times[-1]
    return statistics.fmean(times) if ranking_by == "mean" else statistics.geometric_mean(times)


def ranked_indices(board: Board) -> range:
    every = range(len(board.benchmarks))
    return every[-1:] if board.ranking_by == "last" else every


def score(board: Board, cases: Sequence[CaseResult]) -> float | None:
    """None unless every case that the board ranks was timed, and no case failed."""
    means = {case.index: case.stats.mean for case in cases if case.stats}
    indices = ranked_indices(board)
    if not indices or any(i not in means for i in indices) or any(c.failure for c in cases):
        return None
    return combine(board.ranking_by, [means[i] for i in indices])


def floor(cost: Cost | None, machine: Machine) -> float | None:
    """The time that the case's traffic or its arithmetic needs at the card's peak."""
    if cost is None or not machine.bandwidth:
        return None
    arithmetic = cost.flops / machine.flops if machine.flops else 0.0
    return max(cost.traffic_bytes / machine.bandwidth, arithmetic)


def within_noise(first: Sequence[Stats], second: Sequence[Stats]) -> bool:
    """Whether two geometric means, each over the same cases, differ by less than their noise."""
    pairs = list(zip(first, second, strict=True))
    difference = statistics.fmean(math.log(a.mean / b.mean) for a, b in pairs)
    error = math.hypot(*(stats.err / stats.mean for pair in pairs for stats in pair)) / len(pairs)
    return abs(difference) < max(3 * error, NOISE_FLOOR)
