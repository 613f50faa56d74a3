"""Another user, and floods of bad packets, while a crowd of processes checks its own traffic."""

import json
import os
import re
import shutil
import subprocess
import unittest
from pathlib import Path

from crowd import Crowd, resident_kib
from harness import ProgramTest
from testbed.network import NOBODY
from testbed.process import PATIENCE

SCRIPTS = Path(__file__).resolve().parent.parent / "trust"
PYTHON = "/usr/bin/python3"
PACKETS_PER_WAVE = int(os.environ.get("FLOOD_PACKETS", 3000))


class Intruders(ProgramTest):
    def setUp(self):
        super().setUp()
        self.crowd = Crowd(self.testbed, milliseconds_per_round=100)
        self.host = self.crowd.host
        self.crowd.expect_progress()

    def script(self, name):
        return f"{PYTHON} {shutil.copy(SCRIPTS / name, self.testbed.work)}"

    def ask(self, command):
        """What the processes report. A busy machine may keep one from answering in time."""
        while True:
            processes = json.loads(self.host.run(f"softhca {command} --json").stdout)["processes"]
            if all(process["counters"] for process in processes):
                return processes

    def as_stranger(self, command):
        become = ["setpriv", f"--reuid={NOBODY - 1}", f"--regid={NOBODY - 1}", "--clear-groups"]
        return subprocess.run([*self.host.enter, *become, *command.split()], text=True, cwd="/",
                              capture_output=True, env={**os.environ, "PATIENCE": str(PATIENCE)})

    @unittest.skipUnless(os.getuid() == 0, "a second user needs root")
    def test_another_user_gets_nowhere(self):
        visit = f"{self.script('visitor.py')} {self.crowd.members[0].pid}"
        stranger = self.as_stranger(visit)
        self.assertEqual((stranger.stdout, stranger.stderr), ("\n", ""))
        launcher = self.testbed.work.parent / "bin/softhca"
        self.assertEqual(json.loads(self.as_stranger(f"{launcher} ps --json").stdout)["processes"],
                         [])
        self.assertNotEqual(self.as_stranger(f"{launcher} fault add drop=100%").returncode, 0)
        self.assertEqual([process["faults"] for process in self.ask("ps")], [[]] * 8)
        self.crowd.expect_progress()

        owner = self.host.run(visit, {"PATIENCE": "0.01"})
        self.assertEqual(owner.stdout, "block control port rings udp\n")

    @unittest.skipUnless(os.getuid() == 0, "a second user needs root")
    def test_a_user_namespace_does_not_make_every_user_ours(self):
        launcher = self.testbed.work.parent / "bin/softhca"
        listing = self.as_stranger(f"unshare --map-user={NOBODY} {launcher} ps --json")
        self.assertEqual(json.loads(listing.stdout)["processes"], [])

    def accounted_for(self):
        """The packets that the processes, or the kernel for lack of room, have counted as lost."""
        table = Path(f"/proc/{self.host.pid}/net/snmp").read_text().splitlines()
        kernel = dict(zip(*(row.split() for row in table if row.startswith("Udp:"))))
        return int(kernel["RcvbufErrors"]) + sum(
            process["counters"]["dropped_packets"] + process["counters"]["bad_checksums"]
            for process in self.ask("stat"))

    def test_a_flood_is_counted_and_dropped_in_bounded_memory(self):
        self.host.configure("ip route add local 198.51.100.0/24 dev lo")
        flood = self.script("flood.py")
        blocks = " ".join(set(re.findall(r"/block/(\d+)", "\n".join(self.crowd.sockets()))))
        listener = self.host.serve_rdma_cm(f"softhca run -- {flood} listen", 7999)
        processes = [listener, *self.crowd.members.values()]

        memory = []
        for wave in range(2):
            for kind in ("noise", "misdirected", "requests"):
                # The listener's backlog takes the first hundred requests.
                expected = self.accounted_for() + PACKETS_PER_WAVE * 0.99 - 100
                self.host.run(f"{flood} {wave} {PACKETS_PER_WAVE} {kind} {blocks}")
                listener.wait_until(lambda: self.accounted_for() >= expected, f"{kind} to count")
            self.host.run(f"{flood} {wave} {PACKETS_PER_WAVE} questions {blocks}")
            self.crowd.expect_progress()
            memory.append(sum(map(resident_kib, processes)))

        print(f"{8 * PACKETS_PER_WAVE} packets; KiB after each half: {memory}")
        # The crowd takes a megabyte a process to warm up.
        self.assertLess(memory[1] - memory[0], 2048 * len(processes))
        ids = [process["cm_ids"] for process in self.ask("ps") if process["pid"] == listener.pid]
        self.assertEqual(len(ids[0]), 1 + 100)
