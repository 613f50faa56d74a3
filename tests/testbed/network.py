"""Hosts, and the networks between them."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Mapping

from testbed import rdma_cm
from testbed.process import PATIENCE, Process, finish, processes_with

NOBODY = 65534
SEARCH_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_ENTER_USER_NAMESPACE = ["unshare", f"--map-user={NOBODY}", f"--map-group={NOBODY}", "--keep-caps"]


class NamespacesForbidden(Exception):
    pass


def gain_namespace_rights() -> None:
    """Call this first. Without root's rights, it restarts the script in a user namespace."""
    os.environ["PATH"] = f"{os.environ.get('PATH', '')}:{SEARCH_PATH}"
    if _refusal([], _drop_rights()) is None:
        return
    refusal = _refusal(_ENTER_USER_NAMESPACE, [])
    if refusal is not None or "TESTBED_RESTARTED" in os.environ:
        raise NamespacesForbidden(f"this needs root or user namespaces ({refusal or 'no rights'})")
    os.environ["TESTBED_RESTARTED"] = "1"
    os.execvp("unshare", [*_ENTER_USER_NAMESPACE, sys.executable, *sys.argv])


def _refusal(outside: list[str], inside: list[str]) -> str | None:
    """The error, if any, from setting up a network namespace between these two wrappers."""
    script = 'ip link set lo up && "$@" true'
    probe = subprocess.run([*outside, "unshare", "--net", "sh", "-c", script, "sh", *inside],
                           capture_output=True, text=True)
    return None if probe.returncode == 0 else probe.stderr.strip()


def _drop_rights(user: int = NOBODY) -> list[str]:
    # In a user namespace we have the right uid already, and only the capabilities must go.
    become = [f"--reuid={user}", f"--regid={user}", "--clear-groups"]
    identity = become if os.getuid() == 0 else []
    return ["setpriv", *identity, "--inh-caps=-all", "--ambient-caps=-all", "--pdeathsig=KILL"]


def _words(command: str | list[str]) -> list[str]:
    return shlex.split(command) if isinstance(command, str) else command


class Host:
    """A network namespace. Its programs run as uid 65534, with no home and no locked memory."""

    def __init__(self, cleanup: ExitStack, directory: Path):
        self.address = "127.0.0.1"
        self.switch_port: tuple[Host, str] | None = None  # Where its cable leads, in a cluster.
        self._cleanup = cleanup
        self._directory = directory
        # The namespace lasts as long as this process, which ends when its input is closed.
        holder = cleanup.enter_context(subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo ready; exec cat"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        if holder.stdout is None or not holder.stdout.readline():
            raise NamespacesForbidden("cannot make a network namespace")
        self.pid = holder.pid
        self.enter = ["nsenter", f"--net=/proc/{self.pid}/ns/net"]
        self.configure("ip link set lo up")

    def configure(self, command: str) -> None:
        """Runs an administrator's command, such as ip or tc."""
        subprocess.run([*self.enter, *shlex.split(command)], check=True)

    def wait_for_carrier(self, interface: str = "eth0") -> None:
        """The kernel may take a second to report that an interface works."""
        deadline = time.monotonic() + PATIENCE
        show = [*self.enter, "ip", "link", "show", interface]
        while b"state UP" not in subprocess.check_output(show):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{interface} did not come up")
            time.sleep(0.02)

    def start(self, command: str | list[str], environment: Mapping[str, str] | None = None,
              user: int = NOBODY) -> Process:
        """Starts a program, which is killed when the testbed closes. Only root can pick `user`."""
        base = {"PATH": f"{self._directory}/bin:{SEARCH_PATH}", "HOME": "/nonexistent"}
        limits = ["prlimit", "--memlock=0:0", "--core=0:0"]
        process = Process([*self.enter, *limits, *_drop_rights(user)],
                          _words(command), {**base, **(environment or {})},
                          self._directory / "work")
        self._cleanup.callback(process.close)
        return process

    def run(self, command: str | list[str],
            environment: Mapping[str, str] | None = None) -> Process:
        """Runs a program, which must succeed."""
        process = self.start(command, environment)
        finish(process)
        return process

    def listens_on(self, tcp_port: int) -> bool:
        listen_state = "0A"
        tables = [Path(f"/proc/{self.pid}/net/{name}") for name in ("tcp", "tcp6")]
        rows = [line.split() for table in tables if table.exists()
                for line in table.read_text().splitlines()]
        return any(row[1].endswith(f":{tcp_port:04X}") and row[3] == listen_state for row in rows)

    def serve(self, command: str | list[str], tcp_port: int,
              environment: Mapping[str, str] | None = None) -> Process:
        """Starts a server, and returns once it listens."""
        server = self.start(command, environment)
        server.wait_until(lambda: self.listens_on(tcp_port), f"a listener on port {tcp_port}")
        return server

    def serve_rdma_cm(self, command: str | list[str], port: int,
                      environment: Mapping[str, str] | None = None) -> Process:
        """Starts a server, and returns once it listens on a port of rdma_cm."""
        server = self.start(command, environment)
        server.wait_until(lambda: rdma_cm.listens_on(port, self.pid), f"a listener on port {port}")
        return server


class Testbed:
    """A context that owns hosts and their programs. They find softhca in their PATH."""

    def __init__(self, prefix: Path):
        """`prefix` is a build tree or an installation. It is copied to where anyone can read it."""
        self._cleanup = ExitStack()
        scratch = tempfile.TemporaryDirectory(prefix="softhca-")
        self._directory = Path(self._cleanup.enter_context(scratch))
        self._cleanup.callback(self._kill_orphans)
        for folder in [prefix / "bin", *prefix.glob("lib*/")]:
            shutil.copytree(folder, self._directory / folder.name)
        for path in [self._directory, *self._directory.rglob("*")]:
            path.chmod(0o755)

        self.work = self._directory / "work"  # The programs' current directory.
        self.work.mkdir()
        os.chown(self.work, NOBODY, NOBODY)

    def _kill_orphans(self) -> None:
        """Those that outlived their parent or left its group. Only ours have this PATH."""
        deadline = time.monotonic() + PATIENCE
        mark = f"PATH={self._directory}/bin:"
        # One may fork meanwhile.
        while (orphans := processes_with(mark)) and time.monotonic() < deadline:
            for pid in orphans:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def __enter__(self) -> "Testbed":
        return self

    def __exit__(self, *_exception: object) -> None:
        self._cleanup.close()

    def host(self) -> Host:
        """A host with nothing but its loopback interface."""
        return Host(self._cleanup, self._directory)

    def pair(self, mtu: int) -> tuple[Host, Host]:
        """Two hosts at the ends of a veth cable, which each knows as eth0."""
        first, second = self.host(), self.host()
        first.configure(f"ip link add eth0 type veth peer name eth0 netns {second.pid}")
        _bring_up([first, second], mtu)
        return first, second

    def cluster(self, count: int, mtu: int) -> list[Host]:
        """Hosts that are each joined by their eth0 to one switch."""
        switch = self.host()
        switch.configure("ip link add switch up type bridge")
        hosts = [self.host() for _ in range(count)]
        for index, host in enumerate(hosts):
            switch.configure(f"ip link add port{index} type veth peer name eth0 netns {host.pid}")
            switch.configure(f"ip link set port{index} mtu {mtu} master switch up")
            host.switch_port = switch, f"port{index}"
        _bring_up(hosts, mtu)
        return hosts


def _bring_up(hosts: list[Host], mtu: int) -> None:
    for number, host in enumerate(hosts, start=1):
        host.address = f"192.0.2.{number}"
        host.configure(f"ip address add {host.address}/24 dev eth0")
        host.configure(f"ip link set eth0 mtu {mtu} up")
    for host in hosts:
        host.wait_for_carrier()
