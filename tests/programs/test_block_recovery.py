"""softhca block, when the server has lost a mapping's session: what is restored, and what stops."""

import errno
import os
import random
import re
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

from block import MIB, BlockTest
from testbed import nbd
from testbed.process import finish


class RecoveryTest(BlockTest):
    def setUp(self):
        super().setUp()
        try:
            os.setxattr(self.disks, "user.test", b"")
        except OSError:
            self.skipTest("the temporary directory has no extended attributes")
        self.server = self.serve()

    @contextmanager
    def server_killed(self):
        self.server.stop()
        yield
        self.server = self.serve()

    def cut_power(self, durable):
        """Restarts the server with a file that has only what had reached the medium."""
        with self.server_killed():
            before = self.disk.stat()
            with self.disk.open("r+b") as file:
                file.write(durable)
            os.utime(self.disk, ns=(before.st_atime_ns, before.st_mtime_ns))

    def assert_stopped(self, mapping, client, reason):
        content = self.disk.read_bytes()
        for request in (lambda: client.call(nbd.FLUSH), lambda: client.write(0, b"late" * 128),
                        lambda: client.read(0, 512)):
            with self.assertRaises(OSError) as failure:
                request()
            self.assertEqual(failure.exception.errno, errno.EIO)
        self.assertTrue(self.disk.read_bytes() == content)
        self.assertRegex(mapping.stderr, f"the mapping of 'disk' has stopped: .*{reason}")
        self.assertIn(reason, self.status()["stopped"])


class LostWrites(RecoveryTest):
    def test_every_acknowledged_change_survives_power_cuts(self):
        self.map()
        clients = [self.connect(), self.connect()]
        dice = random.Random(1)
        model = bytearray(dice.randbytes(MIB))
        clients[0].write(0, model, nbd.FUA)
        durable = bytearray(model)
        for cut in range(4):
            for step in range(40):
                client = dice.choice(clients)
                kind = "fua" if step == 10 else dice.choice(["write", "zero", "trim"])
                length = dice.choice([4096, 12288, 200_704] if kind != "fua" else [4096])
                offset = dice.randrange(MIB - length) // 4096 * 4096
                if kind == "write":
                    offset, length = offset + 100, length - 300
                data = dice.randbytes(length) if kind in ("write", "fua") else bytes(length)
                model[offset:offset + length] = data
                if kind == "fua":  # It is a write and a flush.
                    durable = bytearray(model)
                if kind in ("write", "fua"):
                    client.write(offset, data, nbd.FUA if kind == "fua" else 0)
                else:
                    client.call(nbd.ZERO if kind == "zero" else nbd.TRIM, offset, length)
            self.assertFalse(durable == model)
            self.cut_power(durable)
            if cut % 2 == 0:
                self.assertTrue(clients[0].read(0, MIB) == model)
            else:
                clients[1].call(nbd.FLUSH)
                durable = bytearray(self.disk.read_bytes()[:MIB])
                self.assertTrue(durable == model)
        self.assertIsNone(self.status()["stopped"])

    def test_a_writer_that_never_flushes_is_flushed_for_and_takes_bounded_memory(self):
        os.truncate(self.disk, 256 * MIB)
        mapping = self.map()
        client = self.connect()

        def peak_memory():
            status = Path(f"/proc/{mapping.pid}/status").read_text()
            return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024

        before = peak_memory()
        for number in range(256):
            client.write(number * MIB, bytes([number]) * MIB)
        self.assertLess(peak_memory() - before, 160 * MIB)
        # Each flush is one read request, and so are the greeting and the opening.
        flushes = sum(path["reads"] for path in self.status()["paths"]) - 2
        self.assertIn(flushes, range(256 // 64 - 1, 256 // 32))
        with self.server_killed():
            pass
        client.call(nbd.FLUSH)
        resent = sum(path["written_bytes"] for path in self.status()["paths"]) - 256 * MIB
        self.assertLessEqual(resent, 64 * MIB)

    def test_the_writers_of_a_migration_both_return_and_undo_nothing(self):
        source = self.map()
        self.map("--access-mode migration", socket="target")
        first, second = self.connect(), self.connect("target")
        first.write(0, b"1" * 512)
        second.write(512, b"2" * 512)
        with self.server_killed():
            pass
        for client in (second, first):
            client.call(nbd.FLUSH)
        first.write(0, b"3" * 512)
        second.write(0, b"4" * 512, nbd.FUA)
        with self.server_killed():
            pass
        self.assert_stopped(source, first, "overwritten by another writer")
        self.assertEqual(second.read(0, 1024), b"4" * 512 + b"2" * 512)

    def test_a_mapping_stops_if_a_backup_has_undone_durable_writes(self):
        backup = self.testbed.work / "backup"
        for flags in (0, nbd.FUA):
            with self.subTest(flags=flags):
                mapping, client = self.map(), self.connect()
                client.write(0, b"1" * 512, nbd.FUA)
                subprocess.run(["cp", "-a", self.disk, backup], check=True)
                client.write(0, b"2" * 512, flags)
                if not flags:
                    client.call(nbd.FLUSH)
                with self.server_killed():
                    subprocess.run(["cp", "-a", backup, self.disk], check=True)
                self.assert_stopped(mapping, client, "rolled back")
                mapping.stop()
                with self.server_killed():
                    pass

    def test_a_mapping_that_ends_flushes_or_else_says_so_and_fails(self):
        for has_server in (True, False):
            for has_client in (True, False):
                with self.subTest(has_server=has_server, has_client=has_client):
                    mapping, client = self.map(), self.connect()
                    client.write(0, b"x" * 512)
                    if not has_client:
                        client.close()
                    if not has_server:
                        self.server.stop()
                    os.kill(mapping.pid, signal.SIGTERM)
                    if has_server:
                        finish(mapping)
                        continue
                    mapping.wait_until(lambda: mapping.status is not None, "it to end")
                    self.assertEqual(mapping.status, 1, mapping.describe())
                    self.assertIn("writes that could not be flushed", mapping.stderr)
                    self.assertFalse((self.testbed.work / "nbd").exists())
                    self.server = self.serve()


class OtherDisks(RecoveryTest):
    def replace_disk(self, size=16 * MIB):
        self.make_disk("new", size).rename(self.disk)

    def test_a_mapping_stops_if_it_finds_another_disk(self):
        def delete_and_create():
            self.disk.unlink()
            self.make_disk("disk")

        def grow():
            os.truncate(self.disk, 32 * MIB)

        for mode in ("rw", "ro"):
            for change, reason in [
                (self.replace_disk, "another file has replaced it"),
                (delete_and_create, "another file has replaced it"),
                (lambda: self.replace_disk(MIB), "from 16777216 to 1048576 bytes"),
                (grow, "from 16777216 to 33554432 bytes"),
            ]:
                with self.subTest(mode=mode, reason=reason):
                    self.replace_disk()
                    mapping = self.map(f"--access-mode {mode}")
                    client = self.connect()
                    if mode == "rw":
                        client.write(0, b"old " * 128)
                    with self.server_killed():
                        change()
                    mapping.wait_until(lambda: reason in mapping.stderr, "it to stop")
                    self.assertRaises(OSError, client.read, 0, 512)
                    self.assertEqual(b"old" in self.disk.read_bytes(),
                                     mode == "rw" and change is grow)
                    if mode == "rw":
                        self.assert_stopped(mapping, client, reason)
                    mapping.stop()

    def test_a_flush_fails_once_the_open_file_has_been_replaced(self):
        mapping, client = self.map(), self.connect()
        client.write(0, b"old " * 128)
        self.replace_disk()
        self.assert_stopped(mapping, client, "deleted, replaced or truncated")

    def test_a_writer_and_a_reader_stop_once_the_open_file_has_been_renamed(self):
        mapping, client = self.map(), self.connect()
        reader = self.map("--access-mode ro", socket="reader")
        old = self.disk.rename(self.disks / "old")
        self.make_disk("disk")
        self.assertRaises(OSError, client.write, 0, b"x" * 512)
        self.assertEqual(old.read_bytes()[:512], bytes(512))
        self.assert_stopped(mapping, client, "renamed")
        self.assertRaises(OSError, self.connect("reader").read, 0, 512)
        self.assertIn("renamed", reader.stderr)

    def test_a_write_does_not_grow_a_file_that_was_truncated(self):
        mapping, client = self.map(), self.connect()
        os.truncate(self.disk, MIB)
        self.assertRaises(OSError, client.write, 16 * MIB - 512, bytes(512))
        self.assertEqual(self.disk.stat().st_size, MIB)
        self.assert_stopped(mapping, client, "truncated")

    def test_a_mapping_waits_for_a_disk_that_is_away(self):
        self.map()
        client = self.connect()
        client.write(0, b"x" * 512)
        with self.server_killed():
            away = self.disk.rename(self.disks / "away")
        self.assertRaises(OSError, client.call, nbd.FLUSH)
        away.rename(self.disk).chmod(0o600)
        client.call(nbd.FLUSH)
        self.assertEqual(client.read(0, 512), b"x" * 512)


class OtherWriters(RecoveryTest):
    QEMU_WRITES = ["qemu-io", "-f", "raw", "-c", "write -P 0x71 1M 512", "disks/disk"]

    def test_a_mapping_stops_if_another_has_written_meanwhile(self):
        mapping, client = self.map(), self.connect()
        client.write(0, b"old " * 128)
        with self.server_killed():
            os.kill(mapping.pid, signal.SIGSTOP)
        other = self.map(socket="other")
        self.connect("other").write(0, b"new " * 128, nbd.FUA)
        with self.server_killed():
            other.stop()
        os.kill(mapping.pid, signal.SIGCONT)
        self.assert_stopped(mapping, client, "another writer has had it")
        self.assertEqual(self.disk.read_bytes()[:512], b"new " * 128)
        self.map(socket="third")

    def test_a_writer_stops_if_qemu_has_written_meanwhile_and_a_reader_goes_on(self):
        mapping, client = self.map(), self.connect()
        self.map("--access-mode ro", socket="reader")
        client.write(0, b"x" * 512, nbd.FUA)
        with self.server_killed():
            self.host.run(self.QEMU_WRITES)
        self.assert_stopped(mapping, client, "another writer has had it")
        self.assertEqual(self.connect("reader").read(MIB, 512), b"q" * 512)

    def test_any_request_stops_a_mapping_whose_open_file_has_been_overwritten(self):
        for command, length in ((nbd.FLUSH, 0), (nbd.ZERO, 512), (nbd.READ, 512)):
            with self.subTest(command=command):
                mapping, client = self.map(), self.connect()
                client.write(0, b"x" * 512)
                ours = self.disk.stat().st_mtime_ns
                while self.disk.stat().st_mtime_ns == ours:  # The clock of files may be coarse.
                    self.disk.write_bytes(b"o" * 16 * MIB)
                self.assertRaises(OSError, client.call, command, 0, length)
                self.assertEqual(self.disk.read_bytes()[:512], b"o" * 512)
                self.assert_stopped(mapping, client, "another writer has modified its file")
                with self.server_killed():
                    mapping.stop()

    def test_writers_are_counted_across_servers(self):
        self.serve(access="--listen 127.0.0.1:1235")
        elsewhere = ["127.0.0.1:1235"]
        self.map()
        self.assertIn("open for writing",
                      self.refusal(self.map_command(socket="second", paths=elsewhere)))
        self.map("--access-mode migration", socket="second", paths=elsewhere)
        self.assertIn("open for writing", self.refusal(
            self.map_command("--access-mode migration", socket="third", paths=elsewhere)))

    def test_qemu_and_a_mapping_keep_each_other_out(self):
        mapping = self.map()
        self.assertIn("lock", self.refusal(self.QEMU_WRITES))
        os.kill(mapping.pid, signal.SIGTERM)
        self.server.wait_until(lambda: "is closed" in self.server.stderr, "the session to end")
        qemu = self.host.start([*self.QEMU_WRITES, "-c", "sleep 600000"])
        qemu.wait_until(lambda: self.disk.read_bytes()[MIB] == ord("q"), "its write")
        self.assertIn("qemu", self.refusal(self.map_command(socket="second")))
        self.map("--access-mode ro", socket="second")


class LostWritesOverUdp(LostWrites):
    link = "udp"
