"""Races perftest on softhca against ucx_perftest, in interleaved rounds."""

import argparse
import os
import re
import shutil
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Protocol

from testbed import perftest, ucx
from testbed.network import Host, Testbed
from testbed.process import Process, ProgramFailed, finish

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Row:
    name: str
    perftest: str
    ucx: str
    size: int
    unit: str  # "us", "M/s" or "GB/s".
    # By place: a ceiling for latencies, otherwise a floor.
    targets: dict[str, float] = field(default_factory=dict)

    @property
    def is_latency(self) -> bool:
        return self.unit == "us"

    def figure_for(self, messages_per_second: float) -> float:
        return messages_per_second * (1e-6 if self.unit == "M/s" else self.size * 1e-9)


ROWS = [
    Row("write-lat", "ib_write_lat -s 8", "ucp_put_lat", 8, "us", {"host": 0.6, "veth": 0.75}),
    Row("send-lat", "ib_send_lat -s 8", "tag_lat", 8, "us", {"host": 1.15, "veth": 1.7}),
    Row("atomic-lat", "ib_atomic_lat", "ucp_fadd -O 1", 8, "us", {"host": 0.7, "veth": 1.0}),
    Row("write-rate", "ib_write_bw -s 8 -l 16", "ucp_put_bw", 8, "M/s", {"host": 5, "veth": 10}),
    Row("write-bw", "ib_write_bw -s 65536", "ucp_put_bw", 65536, "GB/s",
        {"host": 1.15, "veth": 1.05}),
    Row("send-bw", "ib_send_bw -s 1048576", "tag_bw", 1048576, "GB/s", {"host": 1.1, "veth": 0.8}),
]
PLACE_TITLES = {"host": "One host", "veth": "Two namespaces (veth, MTU 9000)"}

POST_LIST = 16  # perftest wants a whole number of lists.
MOST_LATENCY_SAMPLES = 500_000  # perftest prints them all.
TRIAL_ITERATIONS = {"us": 4000, "M/s": 32000, "GB/s": 32000}
MOST_TRIAL_BYTES = 1 << 25
# Cores that share a cache and cores that do not differ by far more than this factor.
SAME_DISTANCE = 2
MOST_TRIES_OF_A_ROUND = 5


@dataclass(frozen=True)
class Place:
    server: Host
    client: Host
    ucx_environment: dict[str, str]


def make_place(testbed: Testbed, name: str) -> Place:
    # Verbs programs register ordinary memory, so UCX must not use its own shared segments instead.
    # ucx_perftest never writes its source, and would send the zero page unless malloc filled it.
    heap = {"UCX_ALLOC_PRIO": "heap", "MALLOC_PERTURB_": "165"}
    if name == "host":
        host = testbed.host()
        return Place(host, host, {**heap, "UCX_TLS": "posix,self"})
    server, client = testbed.pair(mtu=9000)
    for host in (server, client):
        host.configure("ip route replace 192.0.2.0/24 dev eth0 congctl cubic")
    return Place(server, client, {**heap, "UCX_TLS": "tcp", "UCX_NET_DEVICES": "eth0"})


@dataclass
class Sample:
    figure: float  # In the row's unit. A latency is the median.
    seconds_per_iteration: float
    cores: float  # Processor time of both processes, over the time that the client ran.
    p99_us: float | None = None
    distance_ns: float = 0  # What a cache line took to cross between the cores in that round.


class Contender(Protocol):
    name: str

    def measure(self, row: Row, place: Place, iterations: int) -> Sample: ...


def run_pair(place: Place, server_command: str, client_command: str, port: int,
             environment: dict[str, str], asleep: float = 0) -> tuple[Process, float]:
    """Returns the finished client, and the cores that the pair kept busy while it was awake."""
    server = place.server.serve(server_command, port, environment)
    start = time.monotonic()
    client = place.client.start(client_command, environment)
    finish(server, client)
    elapsed = time.monotonic() - start - asleep
    return client, (server.processor_seconds + client.processor_seconds) / elapsed


class Softhca:
    name = "softhca"

    def __init__(self, cores: tuple[int, int] | None):
        self._pins = [f"taskset -c {core}" for core in cores] if cores else ["", ""]

    def measure(self, row: Row, place: Place, iterations: int) -> Sample:
        # -H lists every sample. -N leaves out the search for the peak, which takes quadratic time.
        command = f"softhca run -- {row.perftest} -F -n {iterations}"
        server_option, client_option = ("", "-H") if row.is_latency else ("-N", "-N")
        # ib_write_bw sleeps for a second.
        for _attempt in range(3):
            client, cores = run_pair(
                place, f"{self._pins[0]} {command} {server_option}",
                f"{self._pins[1]} {command} {client_option} {place.server.address}",
                perftest.PORT, {}, asleep=1 if row.perftest.startswith("ib_write_bw") else 0)
            if not perftest.lost_its_clock(client.stderr):
                return self._read(row, client, cores)
        raise ProgramFailed("perftest cannot calibrate its clock on so busy a machine.", client)

    @staticmethod
    def _read(row: Row, client: Process, cores: float) -> Sample:
        if row.is_latency and (samples := perftest.latency_samples_us(client.stdout)):
            return Sample(median(samples), 2e-6 * sum(samples) / len(samples), cores,
                          p99_us=samples[len(samples) * 99 // 100])
        if not row.is_latency and (results := perftest.bandwidths(client.stdout)):
            rate = results[0].messages_per_second
            return Sample(row.figure_for(rate), 1 / rate, cores)
        raise ProgramFailed("perftest printed no result.", client)


class Ucx:
    def __init__(self, program: Path, cores: tuple[int, int]):
        self._program = program
        self._cores = cores
        about = subprocess.check_output([program.with_name("ucx_info"), "-v"], text=True)
        version = re.search(r"\d+\.\d+\.\d+", about)
        self.name = f"UCX {version[0] if version else program}"

    def measure(self, row: Row, place: Place, iterations: int) -> Sample:
        latency_us, rate, cores = self._run(row, place, iterations, percentile=50)
        if not row.is_latency:
            return Sample(row.figure_for(rate), 1 / rate, cores)
        # It reports one percentile a run, taken from its last 2,048 iterations.
        p99_us, _, _ = self._run(row, place, min(iterations, 8192), percentile=99)
        return Sample(latency_us, 2 / rate, cores, p99_us)

    def _run(self, row: Row, place: Place, iterations: int,
             percentile: int) -> tuple[float, float, float]:
        program = ucx.perftest(self._program)
        client, cores = run_pair(
            place, f"{program} -c {self._cores[0]}",
            f"{program} {place.server.address} -c {self._cores[1]} -f -v -R {percentile}"
            f" -t {row.ucx} -s {row.size} -n {iterations} -w {iterations // 10}",
            ucx.PORT, place.ucx_environment)
        # Iterations, the percentile, then two columns each of latency, bandwidth and message rate.
        result = re.search(r"^ *\d+,([\d.]+),.*,([\d.]+)$", client.stdout, re.MULTILINE)
        if not result:
            raise ProgramFailed("ucx_perftest printed no result.", client)
        return float(result[1]), float(result[2]), cores


class Race:
    """One row in one place."""

    def __init__(self, row: Row, place_name: str, contenders: list[Contender],
                 arguments: argparse.Namespace):
        self._row = row
        self._place_name = place_name
        self._contenders = contenders
        self._arguments = arguments

    def _measure(self, contender: Contender, iterations: int) -> Sample:
        with Testbed(self._arguments.build) as testbed:
            return contender.measure(self._row, make_place(testbed, self._place_name), iterations)

    def _iterations_for(self, contender: Contender) -> int:
        """As many as fill the time asked for. Trials grow, as start-up weighs on a short one."""
        most = MOST_LATENCY_SAMPLES if self._row.is_latency else 100_000_000
        iterations = min(TRIAL_ITERATIONS[self._row.unit],
                         max(MOST_TRIAL_BYTES // self._row.size, 8 * POST_LIST))
        while True:
            trial = self._measure(contender, iterations)
            fitting = min(int(self._arguments.seconds / trial.seconds_per_iteration), most)
            fitting -= fitting % POST_LIST
            if fitting <= 4 * iterations:
                return max(fitting, iterations)
            iterations = fitting

    def _distance_ns(self) -> float:
        cores = map(str, sorted(os.sched_getaffinity(0))[:2])
        program = self._arguments.build / "bench/core_distance"
        return float(subprocess.check_output([program, *cores]))

    def _round(self, order: list[Contender], iterations: dict[str, int]) -> dict[str, Sample]:
        """A hypervisor may move the cores at any time. A round that it does so in is repeated."""
        for _attempt in range(MOST_TRIES_OF_A_ROUND):
            distances = [self._distance_ns()]
            samples = {}
            for each in order:
                samples[each.name] = self._measure(each, iterations[each.name])
                distances.append(self._distance_ns())
            if max(distances) < SAME_DISTANCE * min(distances):
                break
        for sample in samples.values():
            sample.distance_ns = median(distances)
        return samples

    def run(self) -> dict[str, list[Sample]]:
        iterations = {each.name: self._iterations_for(each) for each in self._contenders}
        samples: dict[str, list[Sample]] = {each.name: [] for each in self._contenders}
        for round_number in range(self._arguments.rounds):
            first = round_number % len(self._contenders)
            order = self._contenders[first:] + self._contenders[:first]
            for name, sample in self._round(order, iterations).items():
                samples[name].append(sample)
        return samples


def by_distance(samples: dict[str, list[Sample]]) -> list[dict[str, list[Sample]]]:
    """The rounds in which the cores were nearest, and then the others, if there were any."""
    limit = SAME_DISTANCE * min(each.distance_ns for each in samples[Softhca.name])
    groups = [{name: [each for each in rounds if (each.distance_ns < limit) == is_near]
               for name, rounds in samples.items()} for is_near in (True, False)]
    return [group for group in groups if group[Softhca.name]]


def parse_with_build_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    parser.add_argument("--build", type=Path, default=ROOT / "build/release",
                        help="the build tree to measure (default: build/release)")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not (arguments.build / "bin/softhca").exists():
        parser.error(f"{arguments.build} has no bin/softhca; build it first")
    return arguments


def parse_with_race_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument("--places", nargs="+", choices=list(PLACE_TITLES),
                        default=list(PLACE_TITLES), help="default: both")
    parser.add_argument("--seconds", type=float, default=1,
                        help="the intended length of one measurement (default: 1)")
    parser.add_argument("--ucx", type=Path, action="append", default=[], metavar="PREFIX",
                        help="also try the UCX that is installed under PREFIX; repeatable")
    parser.add_argument("--pin", action="store_true",
                        help="confine each softhca process to one core, as UCX's always are")
    arguments = parse_with_build_options(parser)

    if not 0 < arguments.seconds <= 60:
        parser.error("--seconds must be above 0 and at most 60")
    arguments.ucx = [prefix.resolve() / "bin/ucx_perftest" for prefix in arguments.ucx]
    for program in arguments.ucx:
        if not program.exists():
            parser.error(f"there is no {program}")
    if installed := shutil.which("ucx_perftest"):
        arguments.ucx.insert(0, Path(installed))
    if not arguments.ucx or not shutil.which("ib_write_bw"):
        parser.error("this needs ucx_perftest and perftest; run scripts/setup bench")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("this needs two cores")
    return arguments


def make_contenders(arguments: argparse.Namespace) -> list[Contender]:
    first_core, second_core, *_ = sorted(os.sched_getaffinity(0))
    cores = (first_core, second_core)
    contenders: list[Contender] = [Softhca(cores if arguments.pin else None)]
    for program in dict.fromkeys(arguments.ucx):
        peer = Ucx(program, cores)
        if any(other.name == peer.name for other in contenders):
            peer.name += f" at {program.parent.parent}"
        contenders.append(peer)
    return contenders
