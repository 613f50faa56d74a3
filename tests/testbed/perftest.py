"""Reads what perftest's programs print."""

import re
from typing import NamedTuple

PORT = 18515  # The pingpong programs use it too.
MEBIBYTE = 1 << 20


class Latency(NamedTuple):
    size: int
    iterations: int
    least_us: float
    median_us: float
    greatest_us: float


class Bandwidth(NamedTuple):
    size: int
    iterations: int
    bytes_per_second: float
    messages_per_second: float


def _rows(output: str, columns: int) -> list[list[float]]:
    rows = [line.split() for line in output.splitlines() if re.match(r"\s*\d+\s+\d+\s", line)]
    return [[float(word) for word in row] for row in rows if len(row) == columns]


def latencies(output: str) -> list[Latency]:
    return [Latency(int(size), int(iterations), least, median, greatest)
            for size, iterations, least, greatest, median, *_ in _rows(output, columns=9)]


def bandwidths(output: str) -> list[Bandwidth]:
    return [Bandwidth(int(size), int(iterations), mean * MEBIBYTE, rate * 1e6)
            for size, iterations, _peak, mean, rate in _rows(output, columns=5)]


def latency_samples_us(output: str) -> list[float]:
    """The samples that -H lists, in rising order. The summary has only two decimal places."""
    return [float(sample) for sample in re.findall(r"^\d+, (\S+)$", output, re.MULTILINE)]


def lost_its_clock(stderr: str) -> bool:
    """perftest calibrates the cycle counter, and gives up if it is preempted at a bad moment."""
    return "Correlation coefficient" in stderr
