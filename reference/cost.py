"""The least work that a case needs: it gives the card's floor, and the memory to ask for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cost:
    input_bytes: int
    # Bytes that any solver must read and write.
    traffic_bytes: int
    # Arithmetic of the cheapest standard algorithm.
    flops: float
    # Memory needed to generate and check one input, as a multiple of `input_bytes`.
    peak_factor: float = 14.0
