"""The two ends of a test: softhca on this machine, and Linux in the guest."""

import itertools
import os
import re
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

from testbed import rdma_cm

SHARE = Path(os.environ["PEER_SHARE"])
PATIENCE = 70  # Seconds. Programs are ended after 60.


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited in vain for {what}.")
        time.sleep(0.02)


class Linux:
    name = "linux"
    addresses = {4: os.environ["PEER_GUEST_IP"], 6: os.environ["PEER_GUEST_IP6"]}
    _numbers = itertools.count(1)

    @staticmethod
    def gid_index(version):
        return {4: 1, 6: 3}[version]

    def __init__(self, command, port=None):
        """Starts `command` through guest-jobs. With a port, returns once it listens there."""
        self.command = command
        self._job = SHARE / f"{next(self._numbers)}.job"
        if port:
            self._job.with_suffix(".port").write_text(str(port))
        self._job.with_suffix(".new").write_text(command)
        self._job.with_suffix(".new").rename(self._job)
        if port:
            wait_until(self._job.with_suffix(".ready").exists, f"{command} to listen")

    def output(self):
        return self._read(".out")

    def status(self):
        text = self._read(".status")
        return int(text) if text else None

    def _read(self, suffix):
        file = self._job.with_suffix(suffix)
        return file.read_text(errors="replace") if file.exists() else ""


class Softhca:
    name = "softhca"
    addresses = {4: os.environ["PEER_HOST_IP"], 6: os.environ["PEER_HOST_IP6"]}
    options = []

    @classmethod
    def gid_index(cls, version):
        table = subprocess.check_output("softhca run -- ibv_devinfo -v".split(), text=True)
        return re.search(rf"GID\[\s*(\d+)\]:\s+(::ffff:)?{cls.addresses[version]},", table)[1]

    def __init__(self, command, port=None):
        self.command = command
        self._output = tempfile.TemporaryFile("a+")
        self._process = subprocess.Popen(
            ["timeout", "60", "softhca", "run", *self.options, "--", *shlex.split(command)],
            stdout=self._output, stderr=self._output)
        if port:
            wait_until(lambda: self._listens_on(port) or self.status() is not None,
                       f"{command} to listen")

    def output(self):
        return os.pread(self._output.fileno(), 1 << 20, 0).decode(errors="replace")

    def status(self):
        return self._process.poll()

    def __del__(self):
        self._process.terminate()
        self._process.wait()
        self._output.close()

    @staticmethod
    def _listens_on(port):
        tcp = Path("/proc/net/tcp").read_text() + Path("/proc/net/tcp6").read_text()
        return re.search(rf":{port:04X} 0+:0000 0A", tcp) or rdma_cm.listens_on(port)


class LossySofthca(Softhca):
    """It says so on standard error if it has dropped nothing."""

    options = ["--seed", "1", "--fault", "drop=1%"]
