"""A cluster, its hosts and its fault rules."""

from __future__ import annotations

import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Union

from .errors import Error, ProgramFailed, Timeout
from .launcher import find_launcher
from .process import DEFAULT_TIMEOUT, Process, wait_until

StrPath = Union[str, "os.PathLike[str]"]
#: A string is split into words as a shell would split it, but no shell runs it.
Command = Union[str, Sequence[Union[StrPath, int]]]

_NO_SUCH_NAME = 2  # From getent.
_TIMED_OUT = 124


def _words(command: Command) -> list[str]:
    if isinstance(command, str):
        return shlex.split(command)
    return [str(word) if isinstance(word, int) else os.fspath(word) for word in command]


@dataclass(frozen=True)
class Finding:
    """A misuse of the verbs that --check has found."""

    check: str
    severity: str
    what: str
    why: str
    program: str
    pid: int
    #: Everything that --check-json gives, with the stacks.
    details: Mapping[str, Any]


class Cluster:
    """A running `softhca cluster`. Use it in a `with` statement, or call close().

    `file` describes the cluster in TOML, `rate` is such as "100mbit", `check` turns on --check, and
    `options` are any others of `softhca cluster`.
    """

    def __init__(self, hosts: int | None = None, rails: int | None = None, *,
                 file: StrPath | None = None, rate: str | None = None, check: bool = False,
                 options: Command = (), timeout: float = DEFAULT_TIMEOUT) -> None:
        self._launcher = find_launcher()
        argv = [str(self._launcher), "cluster"]
        for option, value in (("--hosts", hosts), ("--rails", rails), ("--rate", rate)):
            argv += [] if value is None else [option, str(value)]
        argv += _words(options) + ([] if file is None else [os.path.abspath(file)])

        self._temporary = tempfile.TemporaryDirectory(prefix="softhca-")
        self._folder = Path(self._temporary.name)
        self._findings: list[Finding] | None = None
        self._is_checked = check
        self._is_closed = False
        self._processes: list[Process] = []
        self._faults: list[Fault] = []
        if check:
            argv += ["--check", "--check-json", str(self._folder / "findings")]

        self._agent, theirs = socket.socketpair()
        argv += ["--", sys.executable, "-I", "-S", str(Path(__file__).with_name("_agent.py")),
                 str(theirs.fileno())]
        path = os.pathsep.join([*os.get_exec_path(), str(self._launcher.parent)])
        with theirs, open(self._folder / "log", "ab") as log:
            self._cluster = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                                             pass_fds=[theirs.fileno()],
                                             env={**os.environ, "PATH": path})
        self.hosts = [Host(self, number) for number in range(self._await_hosts(timeout))]

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if not self._is_closed:
            self.close(check=error_type is None)

    def close(self, *, check: bool = True) -> int:
        """Ends the cluster with all that runs in it, and returns its status. With `check`, any but
        0 raises ProgramFailed: 66 is for findings, and 67 for a required rule that never fired."""
        log = self._shut_down()
        status = self._cluster.returncode
        if check and status != 0:
            findings = [f"{found.severity} {found.check} in {found.program}[{found.pid}]: "
                        f"{found.what}" for found in self._findings or []]
            lines = [f"the cluster ended with status {status}", *findings, log]
            raise ProgramFailed("\n".join(lines).rstrip(), status)
        sys.stderr.write(log)
        return status

    def add_fault(self, rule: str) -> Fault:
        """Returns once the rule, such as "port-down,host=host1,device=softhca0", is in force."""
        if ";" in rule:
            raise Error(f"{rule!r} is several rules; add them one at a time")
        fault = Fault(self, int(self._softhca("fault", "add", rule).stdout), rule)
        self._faults.append(fault)
        return fault

    def clear_faults(self) -> None:
        """Removes every rule. Each Fault keeps its count."""
        counts = self._count_firings()
        self._softhca("fault", "clear")
        for fault in self._faults:
            if fault.id in counts:
                fault._fired_at_removal = counts[fault.id]
        self._faults.clear()

    def counters(self) -> Counter[str]:
        """The counters of `softhca stat`, summed over the processes that have a device open."""
        return self._sum_counters()

    def findings(self) -> list[Finding]:
        """What --check has found so far. It can still be called after close()."""
        if not self._is_checked:
            raise Error("only a cluster with check=True has findings")
        if self._findings is not None:
            return self._findings
        file = self._folder / "findings"
        # What follows the last newline is still being written.
        lines = file.read_bytes().split(b"\n")[:-1] if file.exists() else []
        return [Finding(found["check"], found["severity"], found["what"], found["why"],
                        found["program"], found["pid"], found) for found in map(json.loads, lines)]

    def _await_hosts(self, timeout: float) -> int:
        self._agent.settimeout(timeout)
        try:
            count = self._agent.recv(16)
        except BaseException as error:
            self._cluster.kill()
            log = self._shut_down()
            if isinstance(error, socket.timeout):
                raise Timeout(f"the cluster has not started in {timeout:g} s\n{log}") from None
            raise
        if not count:
            log = self._shut_down()
            raise ProgramFailed(f"the cluster did not start: {log}".rstrip(),
                                self._cluster.returncode)
        return int(count)

    def _shut_down(self) -> str:
        """Returns what the launcher has printed."""
        if self._is_closed:
            return ""
        self._is_closed = True
        # A child that the test has forked may hold the socket too, so closing would not be enough.
        with self._agent:
            self._agent.shutdown(socket.SHUT_WR)
        try:
            self._cluster.wait(DEFAULT_TIMEOUT)
        except subprocess.TimeoutExpired:
            self._cluster.kill()
            self._cluster.wait()
        with self._temporary:
            for process in self._processes:
                process._outlive_cluster()
            if self._is_checked:
                self._findings = self.findings()
            return (self._folder / "log").read_text(errors="replace")

    def _start(self, name: str, arguments: Sequence[str], cwd: StrPath = ".",
               env: Mapping[str, str] | None = None, input: bytes = b"") -> Process:
        if self._is_closed:
            raise Error(f"cannot start {name}: the cluster is closed")
        for variable, value in (env or {}).items():
            if not isinstance(variable, str) or not isinstance(value, str):
                raise Error(f"cannot start {name}: env takes only strings, "
                            f"not {variable!r}: {value!r}")
        process = Process(self._agent, self._folder, name, [str(self._launcher), *arguments],
                          os.path.abspath(cwd), env or {}, input)
        self._processes.append(process)
        return process

    def _softhca(self, *arguments: str, timeout: float = DEFAULT_TIMEOUT) -> Process:
        process = self._start(shlex.join(["softhca", *arguments]), arguments)
        process.wait(timeout)
        return process

    def _count_firings(self) -> dict[int, int]:
        """By id, for the rules that have not been removed."""
        rules = json.loads(self._softhca("fault", "list", "--json").stdout)["rules"]
        return {rule["id"]: rule["fired"] for rule in rules}

    def _sum_counters(self, *selection: str) -> Counter[str]:
        sums: Counter[str] = Counter()
        for process in json.loads(self._softhca("stat", "--json", *selection).stdout)["processes"]:
            sums.update(process.get("counters", {}))
        return sums


class Host:
    """One of Cluster.hosts."""

    def __init__(self, cluster: Cluster, number: int) -> None:
        self._cluster = cluster
        #: "host1". Inside the cluster it resolves to the management address.
        self.name = f"host{number}"

    def start(self, command: Command, *, cwd: StrPath = ".", env: Mapping[str, str] | None = None,
              input: str | bytes = b"") -> Process:
        """Starts a program here. `env` adds to the environment that the cluster started with."""
        words = _words(command)
        return self._cluster._start(f"{shlex.join(words)} on {self.name}",
                                    ["on", self.name, "--", *words], cwd, env,
                                    input.encode() if isinstance(input, str) else input)

    def run(self, command: Command, *, cwd: StrPath = ".", env: Mapping[str, str] | None = None,
            input: str | bytes = b"", timeout: float = DEFAULT_TIMEOUT,
            check: bool = True) -> Process:
        """start() and then Process.wait(). At the timeout the program is killed."""
        process = self.start(command, cwd=cwd, env=env, input=input)
        try:
            process.wait(timeout, check=check)
        finally:
            process.kill()
        return process

    def address(self, rail: int = 0) -> str:
        """Its IPv4 address on that rail."""
        try:
            return self.run(["getent", "hosts", f"{self.name}-rail{rail}"]).stdout.split()[0]
        except ProgramFailed as failure:
            if failure.status != _NO_SUCH_NAME:
                raise
            raise Error(f"{self.name} has no rail {rail!r}; rails are counted from 0") from None

    def wait_for_port(self, port: int, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Waits until a program here listens on that port, with TCP or with rdma_cm. It does not
        connect to it."""
        def listens_with_rdma_cm() -> bool:
            listing = self._cluster._softhca("ps", "--json", "--host", self.name).stdout
            return any(id["state"] == "LISTEN" and id["local"].endswith(f":{port}")
                       for process in json.loads(listing)["processes"]
                       for id in process.get("cm_ids", []))

        def listens_with_tcp() -> bool:
            # A kernel without IPv6 lacks the second.
            table = self.run(["cat", "/proc/net/tcp", "/proc/net/tcp6"], check=False).stdout
            return any(row[1].endswith(f":{port:04X}") and row[3] == "0A"
                       for row in map(str.split, table.splitlines()))

        wait_until(lambda: listens_with_tcp() or listens_with_rdma_cm(),
                   f"a listener on port {port} of {self.name}", timeout)

    def counters(self) -> Counter[str]:
        """As Cluster.counters(), for this host alone."""
        return self._cluster._sum_counters("--host", self.name)


class Fault:
    """A rule in force. As a context manager, it is removed at the end of the block."""

    def __init__(self, cluster: Cluster, id: int, rule: str) -> None:
        self._cluster = cluster
        self._fired_at_removal: int | None = None
        self.id = id
        self.rule = rule

    def __enter__(self) -> Fault:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    @property
    def fired(self) -> int:
        """How often it has acted, on all hosts."""
        if self._fired_at_removal is not None:
            return self._fired_at_removal
        fired = self._cluster._count_firings().get(self.id)
        if fired is None:
            raise Error(f"the fault rule {self.rule!r} has been removed from inside the cluster")
        return fired

    def wait(self, timeout: float = DEFAULT_TIMEOUT, *, count: int = 1) -> None:
        """Returns once it has fired `count` times."""
        try:
            self._cluster._softhca("fault", "wait", str(self.id), "--count", str(count),
                                   "--timeout", f"{timeout:f}s", timeout=timeout + DEFAULT_TIMEOUT)
        except ProgramFailed as failure:
            if failure.status != _TIMED_OUT:
                raise
            raise Timeout(f"the fault rule {self.rule!r} has fired {self.fired} of {count} times "
                          f"in {timeout:g} s") from None

    def remove(self) -> None:
        """Ends it, with any outage that it has begun. If it is gone, this does nothing."""
        if self._fired_at_removal is not None or self._cluster._is_closed:
            return
        fired = self._cluster._count_firings().get(self.id)
        if fired is not None:
            self._cluster._softhca("fault", "remove", str(self.id))
            self._fired_at_removal = fired
