"""Congestion control and loss recovery on real sockets, seen through the counters."""

import json
import os
import subprocess

from harness import ProgramTest
from testbed import perftest
from testbed.shaping import drop_at_random, mark_everything


class Congestion(ProgramTest):
    def setUp(self):
        super().setUp()
        self.sender, self.receiver = self.testbed.pair(mtu=1500)

    def mark_arrivals(self):
        try:
            mark_everything(self.receiver)
        except subprocess.CalledProcessError:
            if os.getuid() == 0:
                raise
            self.skipTest("newer kernels let only root rewrite packets with nftables")

    def stream_until(self, condition, options=""):
        """Streams writes until `condition` holds for the sender's counters and its QP's state."""
        command = "ib_write_bw -s 65536 -F --run_infinitely -D 1000"
        self.receiver.serve(f"softhca run -- {command}", perftest.PORT)
        client = self.sender.start(f"softhca run {options} -- {command} {self.receiver.address}")

        def holds():
            counted = json.loads(self.sender.run("softhca stat --json").stdout)["processes"]
            listed = json.loads(self.sender.run("softhca ps --json").stdout)["processes"]
            states = [qp["congestion"] for process in listed for qp in process.get("qps", [])
                      if "congestion" in qp]
            return bool(counted and states and condition(counted[0]["counters"], states[0]))

        client.wait_until(holds, "the sender to react")

    def test_marks_bring_notices_that_slow_dcqcn(self):
        self.mark_arrivals()
        self.stream_until(lambda _, qp: qp["cnps_received"] > 0 and 0 < qp["rate_bps"] < 1e9)

    def test_marks_shrink_the_window_of_ldcp(self):
        self.mark_arrivals()
        self.stream_until(lambda _, qp: qp["algorithm"] == "ldcp" and qp["cnps_received"] > 0
                          and qp["window_packets"] < 2, "--cc ldcp")

    def test_a_stream_goes_on_through_loss(self):
        drop_at_random(self.receiver, percent=5)
        self.stream_until(lambda counters, _: counters["resent_packets"] > 0
                          and counters["sent_packets"] - counters["resent_packets"] > 50_000)
