"""The harness's child on a made-up card, whose clock moves only when a submission says so."""

import os
import sys
from pathlib import Path

from popkit.harness import card, child
from popkit.harness.results import Machine

clock = 0.0


def log(line):
    with Path(os.environ["FAKE_CARD_LOG"]).open("a") as file:
        print(line, file=file)


def spend(seconds):
    global clock
    clock += seconds


def timed(calls):
    log("sample")
    start = clock
    calls()
    return clock - start


if __name__ == "__main__":
    sys.modules["fake_card"] = sys.modules[__name__]
    card.timed = timed
    card.present = lambda: True
    card.reserved_memory = lambda: 0
    card.describe = lambda: Machine("3", "2", 2**32, "NVIDIA H100", bandwidth=1e9, flops=1e12)
    child.main()
