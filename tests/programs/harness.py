"""What the tests of stock programs share. CONTRIBUTING.md shows how to add one."""

import os
import re
import shlex
import unittest
from pathlib import Path

from testbed.network import Testbed
from testbed.process import ProgramFailed, finish

BUILD = Path(os.environ["TESTBED_BUILD"])


class Place:
    """Where a server and its client run, and with which options of `softhca run`."""

    def __init__(self, server_host, client_host, options="", active_mtu=4096):
        self.server_host = server_host
        self.client_host = client_host
        self.active_mtu = active_mtu
        self._launcher = f"softhca run {options} --"

    def on_device(self, command):
        """`command` under softhca, with {server} replaced by the server's address."""
        return shlex.split(f"{self._launcher} {command}".replace("{server}",
                                                                 self.server_host.address))

    def run(self, command, noise=None):
        """Runs one program, on the server's host, to a successful and silent end."""
        process = self.server_host.run(self.on_device(command))
        assert_silent(process, noise=noise)
        return process

    def run_pair(self, server_command, client_command, tcp_port, noise=None, environment=None):
        """Runs a server and, once it listens, its client, to a successful and silent end."""
        server = self.server_host.serve(self.on_device(server_command), tcp_port, environment)
        client = self.client_host.start(self.on_device(client_command), environment)
        finish(server, client)
        assert_silent(server, client, noise=noise)
        return server, client


def assert_silent(*processes, noise=None):
    """Standard error may hold only lines that match `noise`, the programs' own chatter."""
    for process in processes:
        for line in process.stderr.splitlines():
            if line.strip() and not (noise and re.match(noise, line)):
                raise ProgramFailed(f"Unexpected on standard error: {line}", *processes)


def _on_loopback(testbed, link):
    host = testbed.host()
    return Place(host, host, f"--link {link}")


PLACES = {
    "lo_auto": lambda testbed: _on_loopback(testbed, "auto"),
    "lo_udp": lambda testbed: _on_loopback(testbed, "udp"),
    "veth_1500": lambda testbed: Place(*testbed.pair(mtu=1500), active_mtu=1024),
    "veth_9000": lambda testbed: Place(*testbed.pair(mtu=9000)),
}


class ProgramTest(unittest.TestCase):
    """Each test has a fresh `self.testbed`."""

    def setUp(self):
        self.testbed = self.enterContext(Testbed(BUILD))


def in_every_place(test_class):
    """Turns each test_NAME(self, place) into one test a place, such as test_NAME_on_lo_udp."""

    def bind(test, make_place):
        return lambda self: test(self, make_place(self.testbed))

    for name, test in list(vars(test_class).items()):
        if name.startswith("test_"):
            delattr(test_class, name)
            for place_name, make_place in PLACES.items():
                setattr(test_class, f"{name}_on_{place_name}", bind(test, make_place))
    return test_class
