"""softhca block, while paths and servers fail."""

import errno
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from block import MIB, PATHS, BlockTest
from testbed import nbd
from testbed.process import finish

UP, DOWN = "connected", "disconnected"

# Keeps the first packet with the given payload, and delivers it when its input is closed.
DELAY_ONE_PACKET = """
import socket, sys
tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(0x0800))
tap.bind(("lo", 0x0800))
print("listening", flush=True)
while sys.argv[1].encode() not in (packet := bytearray(tap.recv(65536))):
    pass
sys.stdin.read()
packet[26:28] = bytes(2)  # The loopback leaves the UDP checksum unfinished.
socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW).sendto(
    packet, (socket.inet_ntoa(packet[16:20]), 0))
"""


class Cuts(BlockTest):
    link = "udp"

    def test_fio_verifies_across_twenty_cuts(self):
        self.serve()
        mapping = self.map("--policy round-robin --heartbeat-interval 50ms "
                           "--heartbeat-timeout 250ms")
        fio = self.host.start("fio --name=job --ioengine=nbd --uri=nbd+unix:///?socket=nbd "
                              "--rw=randwrite --bsrange=4k-256k --iodepth=16 --size=16M "
                              "--verify=crc32c --verify_backlog=64 --verify_fatal=1 "
                              "--time_based --runtime=1h")

        def wait_for_writes(number):
            before = self.status()["paths"][number]["writes"]
            fio.wait_until(lambda: self.status()["paths"][number]["writes"] > before + 100, "I/O")

        for cut in range(20):
            number = cut % 2
            wait_for_writes(number)
            self.cut(number)
            self.wait_for_states(mapping, *(DOWN if each == number else UP for each in (0, 1)))
            wait_for_writes(1 - number)
            self.restore(number)
            self.wait_for_states(mapping, UP, UP)

        os.kill(fio.pid, signal.SIGINT)
        fio.wait_until(lambda: fio.status is not None, "fio to end")
        self.assertIn("err= 0", fio.stdout, fio.describe())
        self.assertNotIn("verify", fio.stderr)
        for path in self.status()["paths"]:
            self.assertGreaterEqual(path["reconnects"], 10)
            self.assertGreaterEqual(path["failed_over"], 10)

    def test_a_write_that_was_delayed_on_a_failed_path_does_not_overwrite_a_later_one(self):
        # Left to itself, this server would keep the failed path open throughout.
        self.serve("--heartbeat-interval 1000 --heartbeat-timeout 2000")
        self.map()
        client = self.connect()
        delayer = self.enterContext(subprocess.Popen(
            [*self.host.enter, sys.executable, "-c", DELAY_ONE_PACKET, "old " * 8],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        self.addCleanup(delayer.kill)
        delayer.stdout.readline()
        self.cut(0)
        client.write(0, b"old " * 128)
        self.assertEqual(self.status()["paths"][0]["failed_over"], 1)
        client.write(0, b"new " * 128)

        # Nothing but that packet gets through, so no disconnection or new attempt precedes it.
        self.host.configure("nft insert rule ip cut0 input ip length gt 512 accept")
        delayer.stdin.close()
        self.assertEqual(delayer.wait(), 0)
        client.call(nbd.FLUSH)
        self.assertEqual(client.read(0, 512), b"new " * 128)

    def test_with_every_path_down_io_waits_and_then_fails(self):
        self.serve()
        mapping = self.map("--no-path-timeout 1.5 --heartbeat-interval 20ms "
                           "--heartbeat-timeout 100ms")
        client = self.connect()
        self.cut(0)
        self.cut(1)
        start = time.monotonic()
        with self.assertRaises(OSError) as failure:
            client.write(0, b"x" * 512)
        self.assertEqual(failure.exception.errno, errno.EIO)
        self.assertGreaterEqual(time.monotonic() - start, 1.5)

        self.restore(1)
        self.wait_for_states(mapping, DOWN, UP)
        client.write(0, b"y" * 512)
        self.assertEqual(self.disk.read_bytes()[:512], b"y" * 512)

    def test_a_path_gives_up_its_requests_once_the_server_accepts_its_next_attempt(self):
        # Within a host, connection messages pass a cut. So the attempts are accepted, and stall.
        self.serve()
        mapping = self.map("--no-path-timeout 1000", paths=PATHS[:1])
        client = self.connect()
        self.cut(0)
        client.send(nbd.WRITE, 0, 512, data=b"x" * 512)
        mapping.wait_until(lambda: self.status()["paths"][0]["failed_over"] == 1, "the failover")
        self.restore(0)
        client.take_reply()
        self.assertEqual(self.disk.read_bytes()[:512], b"x" * 512)


class Restarts(BlockTest):
    def test_every_flushed_write_survives_kills_of_the_server(self):
        server = self.serve()
        self.map()
        client = self.connect()
        flushed, is_over = {}, False

        def write_and_flush():
            number = 0
            while not is_over:
                number += 1
                offset, data = number % 64 * MIB // 4, number.to_bytes(8, "big") * 20000
                client.write(offset, data)
                client.call(nbd.FLUSH)
                flushed[offset] = data

        def wait_for_progress():
            before = flushed.get(0)
            server.wait_until(lambda: flushed.get(0) != before or writer.done(), "more writes")

        with ThreadPoolExecutor() as threads:
            writer = threads.submit(write_and_flush)
            try:
                for _ in range(2):
                    wait_for_progress()
                    server.stop()
                    server = self.serve()
                    server.wait_until(lambda: "opened 'disk'" in server.stderr, "the client")
                wait_for_progress()
            finally:
                is_over = True
            writer.result()
        content = self.disk.read_bytes()
        self.assertEqual(len(flushed), 64)
        for offset, data in flushed.items():
            self.assertTrue(content[offset:offset + len(data)] == data, offset)

    def test_an_idle_writer_keeps_its_place_and_a_mapping_can_end_without_its_server(self):
        server = self.serve()
        mapping = self.map()
        server.stop()
        server = self.serve()
        server.wait_until(lambda: "opened 'disk' (rw)" in server.stderr, "the client")
        self.assertIn("another client", self.refusal(self.map_command(socket="second")))
        server.stop()
        os.kill(mapping.pid, signal.SIGTERM)
        finish(mapping)


class LostDevices(BlockTest):
    def expect_recovery(self, rule, options=""):
        server, mapping = self.serve(options), self.map()
        client = self.connect()
        client.write(0, b"x" * 512)
        self.host.run(f"softhca fault add --pid {server.pid} {rule}")
        mapping.wait_until(
            lambda: all(path["reconnects"] for path in self.status()["paths"]), "both paths")
        client.write(512, b"y" * 512)
        self.assertEqual(client.read(0, 1024), b"x" * 512 + b"y" * 512)
        return server

    def test_a_server_listens_on_its_addresses_again(self):
        server = self.expect_recovery("device-removal,for=200ms",
                                      "--listen 127.0.1.2 --listen 127.0.2.2")
        self.assertIn("no longer listening on 127.0.1.2:1234: its device has been removed",
                      server.stderr)
        self.assertIn("listening on 127.0.1.2:1234 again", server.stderr)

    def test_a_server_on_a_wildcard_serves_after_a_fatal_error(self):
        self.expect_recovery("fatal")

    def test_a_mapping_connects_again_and_uses_nothing_of_the_closed_context(self):
        self.serve()
        mapping = self.map("--check")
        client = self.connect()
        for count in (1, 2):
            self.host.run(f"softhca fault add --pid {mapping.pid} device-removal,for=200ms")
            mapping.wait_until(lambda: all(path["reconnects"] == count
                                           for path in self.status()["paths"]), "both paths")
            client.write(0, bytes([count]) * 512)
            self.assertEqual(client.read(0, 512), bytes([count]) * 512)
        self.assertNotIn("was used after", mapping.stderr)


class RestartsOverUdp(Restarts):
    link = "udp"
