"""The example programs of librdmacm, and perftest when it connects through rdma_cm."""

import random

from harness import ProgramTest, assert_silent, in_every_place
from test_perftest import CLOCK_COMPLAINTS
from testbed import perftest
from testbed.process import finish

PING_PORT = 7174
PORT = 7471
RPING_CHATTER = r"(client|server) DISCONNECT EVENT|wait for RDMA_READ_ADV state"
PERFTEST_CHATTER = CLOCK_COMPLAINTS + "|Device not recognized to implement inline"


def run_pair(place, server_command, client_command, port, noise=None, server_exits=True):
    server = place.server_host.serve_rdma_cm(place.on_device(server_command), port)
    client = place.client_host.start(place.on_device(client_command))
    finish(*([server, client] if server_exits else [client]))
    assert_silent(server, client, noise=noise)
    return server, client


class Quirks(ProgramTest):
    def test_a_datagram_rsocket_opens_and_its_quirk_is_traced(self):
        client = self.testbed.host().start("softhca run --verbose -- udpong -s 127.0.0.1")
        client.wait_until(lambda: "quirk rsocket-address" in client.stderr, "the trace")
        client.stop()
        self.assertNotIn("ibv_create_ah failed", client.stderr)


@in_every_place
class RdmacmUtils(ProgramTest):
    def test_rping(self, place):
        options = "-V -v -C 20 -S 20000"
        _, client = run_pair(place, f"rping -s {options}", f"rping -c -a {{server}} {options}",
                             PING_PORT, RPING_CHATTER)
        self.assertIn("ping data: rdma-ping-19: ", client.stdout)

    def test_ucmatose_with_migration(self, place):
        command = "ucmatose -c 8 -C 20 -S 3000 -m"
        for process in run_pair(place, command, command + " -s {server}", PORT):
            self.assertIn("data transfers complete", process.stdout)
            self.assertIn("return status 0", process.stdout)

    def test_udaddy(self, place):
        command = "udaddy -c 3 -C 10"
        for process in run_pair(place, command, command + " -s {server}", PING_PORT):
            self.assertIn("data transfers complete", process.stdout)

    def test_rdma_server(self, place):
        for process in run_pair(place, "rdma_server", "rdma_client -s {server}", PORT):
            self.assertIn("end 0", process.stdout)

    def test_rdma_xserver(self, place):
        for process in run_pair(place, "rdma_xserver", "rdma_xclient -s {server}", PORT):
            self.assertIn("end 0", process.stdout)

    def test_cmtime(self, place):
        _, client = run_pair(place, "cmtime", "cmtime -c 100 -s {server}", PORT, server_exits=False)
        self.assertRegex(client.stdout, r"\ndisconnect[ :]+\d")
        self.assertNotIn("error", client.stdout)

    def test_mckey(self, place):
        def mckey(host, options=""):
            command = f"stdbuf -oL mckey -m 239.1.1.1 -b {host.address} -C 10 {options}"
            return host.start(place.on_device(command))

        receiver = mckey(place.server_host)
        receiver.wait_until(lambda: "joined" in receiver.stdout, "the join")
        sender = mckey(place.client_host, "-s -o")
        finish(receiver, sender)
        assert_silent(receiver, sender)
        self.assertIn("data transfers complete", receiver.stdout)

    def test_rstream_verifying(self, place):
        command = "rstream -T v -S 70000 -C 20 -I 2"
        _, client = run_pair(place, command, command + " -s {server}", PORT)
        self.assertRegex(client.stdout, r"\ncustom\s+68k\s+20\s+2\s")

    def test_rcopy(self, place):
        original, copy = self.testbed.work / "original", self.testbed.work / "copy"
        original.write_bytes(random.Random(1).randbytes(3_000_000))
        run_pair(place, "rcopy", "rcopy original {server}:copy", 7427, server_exits=False)
        self.assertEqual(copy.read_bytes(), original.read_bytes())

    def test_perftest(self, place):
        for program in ("ib_write_bw", "ib_read_bw", "ib_send_bw", "ib_atomic_bw",
                        "ib_send_bw -c UD -s 1024"):
            command = f"{program} -R -F -n 100"
            _, client = run_pair(place, command, command + " {server}", perftest.PORT,
                                 PERFTEST_CHATTER)
            self.assertEqual([row.iterations for row in perftest.bandwidths(client.stdout)], [100])
