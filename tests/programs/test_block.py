"""softhca block, with every path working."""

import errno
import json
import os
import random
import signal

from block import MIB, PATHS, BlockTest
from testbed import nbd
from testbed.process import finish


class Data(BlockTest):
    def test_any_range_can_be_read_written_and_zeroed(self):
        self.serve("--queue-depth 4")
        self.map("--policy round-robin --invalidate-keys")
        client, model, dice = self.connect(), bytearray(16 * MIB), random.Random(1)
        self.assertEqual(client.size, len(model))
        for _ in range(150):
            length = dice.choice([1, 511, 512, 4096, 5000, 126976, 126977, 3 * MIB])
            offset = dice.randrange(len(model) - length) & dice.choice([~0, ~511])
            flags = nbd.FUA if dice.random() < 0.1 else 0
            if dice.random() < 0.7:
                model[offset:offset + length] = data = dice.randbytes(length)
                client.write(offset, data, flags)
            else:
                model[offset:offset + length] = bytes(length)
                client.call(nbd.ZERO, offset, length, flags | dice.choice([0, nbd.NO_HOLE]))
            start, end = max(0, offset - 700), min(len(model), offset + length + 700)
            self.assertTrue(client.read(start, end - start) == model[start:end])
        client.call(nbd.FLUSH)
        self.assertTrue(self.disk.read_bytes() == model)

    def test_small_writes_to_one_sector_do_not_undo_each_other(self):
        self.serve()
        self.map()
        client = self.connect()
        for offset in range(200):
            client.send(nbd.WRITE, offset, 1, data=bytes([offset]))
        for _ in range(200):
            client.take_reply()
        self.assertEqual(client.read(0, 200), bytes(range(200)))

    def test_trim_frees_space(self):
        self.serve()
        self.map()
        client = self.connect()
        client.write(0, b"x" * 4 * MIB, nbd.FUA)
        client.call(nbd.TRIM, MIB // 2, 3 * MIB)
        self.assertLess(self.disk.stat().st_blocks * 512, 2 * MIB)
        self.assertEqual(client.read(MIB // 2 - 1, 2), b"x\0")

    def test_the_errno_of_a_write_that_finds_no_room_reaches_the_client(self):
        self.serve(wrapper=f"prlimit --fsize={64 * MIB}")
        self.make_disk("large", 128 * MIB)
        mapping = self.map(name="large")
        client = self.connect()
        with self.assertRaises(OSError) as failure:
            client.write(100 * MIB, b"x" * 512)
        self.assertEqual(failure.exception.errno, errno.ENOSPC)
        self.assertIn("File too large", mapping.stderr)
        client.write(0, b"x" * 512)


class DataOverUdp(Data):
    link = "udp"


class Access(BlockTest):
    def test_a_disk_that_cannot_be_opened_ends_map_with_the_servers_reason(self):
        self.serve()
        self.map(socket="first")
        (self.disks / "link").symlink_to("/etc/passwd")
        for name, reason in [("absent", "No such file"), ("../disks/disk", "cannot hold '..'"),
                             ("/etc/passwd", "No such file"), ("link", "Permission denied"),
                             ("disk", "another client has it open for writing")]:
            message = self.refusal(self.map_command(name=name))
            self.assertIn(f"cannot open '{name}' on the server", message)
            self.assertIn(reason, message)
            self.assertFalse((self.testbed.work / "nbd").exists())

    def test_readers_and_a_migration_join_a_writer(self):
        self.serve()
        name = "[a,b] -c=d"
        self.make_disk(name)
        for mode in ("rw", "ro", "migration"):
            self.map(f"--access-mode {mode}", name=name, socket=mode)
        self.connect("rw").write(0, b"one")
        self.connect("migration").write(3, b"two")
        reader = self.connect("ro")
        self.assertTrue(reader.is_read_only)
        self.assertEqual(reader.read(0, 6), b"onetwo")
        self.assertIn("more than once", self.refusal(["softhca", "block", "policy", name, "rr"]))

    def test_listen_and_allow_limit_who_connects(self):
        server = self.serve(access="--listen 127.0.1.2:99 --allow 127.0.1.0/25 --allow ::1")
        self.assertIn("on 127.0.1.2:99; clients from 127.0.1.0/25 and ::1/128 can", server.stderr)
        self.assertIn("does not allow",
                      self.refusal(self.map_command(paths=["127.0.1.128,127.0.1.2:99"])))
        self.assertIn("no RTRS server listens",
                      self.refusal(self.map_command(paths=["127.0.1.1,127.0.1.3:99"])))
        self.map(paths=["127.0.1.1,127.0.1.2:99"])

    def test_by_default_the_server_listens_on_both_loopback_addresses(self):
        self.assertIn("on 127.0.0.1:1234 and [::1]:1234; users of this host",
                      self.serve(access="").stderr)
        self.map(paths=["::1", "127.0.0.1"])
        self.assertIn("Address already in use", self.refusal("softhca block serve --dir disks"))

    def test_by_default_only_a_chosen_link_opens_the_server_to_the_udp_port(self):
        # That port is the only way in for another user, and it cannot tell who is calling.
        over_udp = ("softhca block map disk --link udp --path 127.0.0.1 --nbd nbd "
                    "--connect-timeout 2")
        server = self.start("softhca block serve --dir disks", "only this user")
        self.assertIn("cannot connect", self.refusal(over_udp))
        self.map("--access-mode ro", socket="local", paths=["127.0.0.1"]).stop()
        for command in ("softhca block serve --dir disks --link auto",
                        "softhca run --link udp -- softhca block serve --dir disks"):
            server.stop()
            server = self.start(command, "users of this host")
            self.start(over_udp, " is ready at ").stop()

    def test_a_host_without_ipv6_is_served_too(self):
        self.host.configure("ip address delete ::1/128 dev lo")
        self.serve(access="")
        self.map(paths=["127.0.0.1"])

    def test_another_host_connects_only_with_listen_or_allow(self):
        near, far = self.testbed.pair(1500)
        command = self.map_command("--connect-timeout 2 --access-mode ro", paths=[near.address])
        self.host = near
        server = self.serve(access="")
        self.host = far
        self.assertIn("cannot connect", self.refusal(command))
        for access in (f"--listen {near.address}", f"--allow {far.address}"):
            server.stop()
            self.host = near
            server = self.serve(access=access)
            self.host = far
            self.map(paths=[near.address]).stop()


class Commands(BlockTest):
    def test_paths_and_policy_change_while_mapped(self):
        self.serve()
        self.map(paths=PATHS[:1])
        self.host.run(f"softhca block add-path disk {PATHS[1]}")
        self.host.run("softhca block policy nbd round-robin")
        client = self.connect()
        for _ in range(4):
            client.write(0, bytes(4096))
        status = self.status()
        self.assertEqual(status["policy"], "round-robin")
        self.assertEqual([path["written_bytes"] for path in status["paths"]], [8192, 8192])

        self.host.run("softhca block remove-path disk 127.0.1.2")
        client.read(0, 512)
        self.assertIn("last path", self.refusal("softhca block remove-path disk 127.0.2.2"))
        self.assertIn("no mapping", self.refusal("softhca block policy other rr"))
        text = self.host.run("softhca block status").stdout
        self.assertRegex(text, r"127.0.2.1,127.0.2.2:1234 +connected +\d+ us .* 8.0 KiB")
        everything = json.loads(self.host.run("softhca block status --json").stdout)
        server, = (each for each in everything if each["role"] == "server")
        self.assertEqual(server["sessions"][0]["disks"],
                         [{"name": "disk", "access_mode": "rw", "size": 16 * MIB}])

    def test_a_signal_ends_both_cleanly_though_a_client_is_connected(self):
        server, mapping = self.serve(), self.map()
        self.connect()
        self.assertIn("in use", self.refusal(self.map_command("--access-mode ro")))
        os.kill(mapping.pid, signal.SIGTERM)
        finish(mapping)
        self.assertFalse((self.testbed.work / "nbd").exists())
        self.map()
        os.kill(server.pid, signal.SIGINT)
        finish(server)

    def test_a_mapping_that_was_killed_can_be_started_again(self):
        server = self.serve()
        self.map().stop()
        server.wait_until(lambda: server.stderr.count("is closed") == 2, "the session to end")
        self.map()

    def test_both_work_under_run(self):
        self.serve(wrapper="softhca run --fabric other --")
        self.start(["softhca", "run", "--fabric", "other", "--", *self.map_command()], "is ready")
        self.assertEqual(self.connect().read(0, 3), bytes(3))

    def test_the_plugin_works_in_an_nbdkit_that_forks(self):
        self.serve()
        plugin, = self.testbed.work.parent.glob("lib*/softhca/nbdkit-softhca-plugin.so")
        fio = "fio --name=job --ioengine=nbd --uri=$uri --rw=write --size=1M --verify=crc32c"
        self.host.run(["softhca", "run", "--", "nbdkit", "--unix", "nbd", str(plugin), "disk",
                       "path=127.0.0.1", "--run", fio])
        self.assertNotEqual(self.disk.read_bytes()[:MIB], bytes(MIB))

    def test_nbdkit_r_opens_the_disk_read_only(self):
        plugin, = self.testbed.work.parent.glob("lib*/softhca/nbdkit-softhca-plugin.so")
        nbdkit = ["softhca", "run", "--", "nbdkit", "--unix", "-", str(plugin), "disk",
                  "path=127.0.0.1", "--run", "qemu-io -r -f raw -c 'read -P 0x78 0 512' $uri"]
        server = self.serve()
        self.map()
        self.connect().write(0, b"x" * 512)
        self.assertIn("read 512/512", self.host.run([*nbdkit, "-r"]).stdout)
        self.assertEqual(server.stderr.count("(rw)"), 1)
        self.assertIn("another client has it open for writing", self.refusal(nbdkit))

    def test_bad_usage_is_named(self):
        for words, message in [
            ("serve", "--dir"),
            ("serve --dir disks --allow 10.0.0.0/40", "--allow: the prefix length"),
            ("serve --dir disks --queue-depth 4096", "from 1 to 2048"),
            ("serve --dir disks --hardware --link udp", "--link is for a softhca device"),
            ("serve --dir disks --link ud", "did you mean 'udp'"),
            ("map disk --nbd nbd", "--path"),
            ("map disk --path 127.0.0.1", "--nbd"),
            ("map disk --nbd nbd --path 127.0.0.1,::1", "mixes IPv4 and IPv6"),
            ("map disk --nbd nbd --path ::1 --policy min-latncy", "did you mean 'min-latency'"),
            ("statu", "did you mean 'status'"),
        ]:
            self.assertIn(message, self.refusal(f"softhca block {words}", status=2))
        self.assertIn("cannot export 'absent'", self.refusal("softhca block serve --dir absent"))
        self.assertIn("is no socket", self.refusal(self.map_command(socket="disks/disk")))
