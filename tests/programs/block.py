"""Servers, mappings and cut paths for the tests of `softhca block`."""

import json
import os
import shlex
from contextlib import closing

from harness import ProgramTest
from testbed import nbd
from testbed.network import NOBODY

MIB = 1 << 20
# Each path has a source of its own, so that either direction can be told from the other path's.
PATHS = ("127.0.1.1,127.0.1.2", "127.0.2.1,127.0.2.2")


class BlockTest(ProgramTest):
    """One host, on which `self.disks` is exported and holds the file `disk` of 16 MiB."""

    link = "auto"

    def setUp(self):
        super().setUp()
        self.host = self.testbed.host()
        self.disks = self.testbed.work / "disks"
        self.disks.mkdir()
        self.disk = self.make_disk("disk")

    def make_disk(self, name, size=16 * MIB):
        file = self.disks / name
        file.touch()
        os.truncate(file, size)
        os.chown(file, NOBODY, NOBODY)
        return file

    def start(self, command, ready):
        process = self.host.start(command)
        process.wait_until(lambda: ready in process.stderr, f"'{ready}'")
        return process

    def serve(self, options="", wrapper="", access="--allow 127.0.0.0/8"):
        return self.start(f"{wrapper} softhca block serve --link {self.link} --dir disks {access} "
                          f"{options}", "softhca: serving")

    def map_command(self, options="", name="disk", socket="nbd", paths=PATHS):
        return ["softhca", "block", "map", name, "--link", self.link, "--nbd", socket,
                *(f"--path={path}" for path in paths), *shlex.split(options)]

    def map(self, options="", **keywords):
        return self.start(self.map_command(options, **keywords), " is ready at ")

    def refusal(self, command, status=1):
        """The message of a command that must fail."""
        process = self.host.start(command)
        process.wait_until(lambda: process.status is not None, "it to fail")
        self.assertEqual(process.status, status, process.describe())
        return process.stderr

    def connect(self, socket="nbd"):
        return self.enterContext(closing(nbd.Client(self.testbed.work / socket)))

    def status(self, mapping="nbd"):
        with closing(self.host.run(f"softhca block status --json {mapping}")) as process:
            return json.loads(process.stdout)[0]

    def wait_for_states(self, mapping, *states):
        mapping.wait_until(
            lambda: tuple(path["state"] for path in self.status()["paths"]) == states,
            f"the paths to be {states}")

    def cut(self, number):
        """Silently drops the packets of PATHS[number], in both directions."""
        self.host.configure(f"""nft 'table ip cut{number} {{ chain input {{
            type filter hook input priority 0; ip daddr 127.0.{number + 1}.0/24 drop; }}; }}'""")

    def restore(self, number):
        self.host.configure(f"nft delete table ip cut{number}")
