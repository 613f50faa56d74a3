"""softhca block against the RNBD client and server of Linux."""

import itertools
import json
import os
import random
import subprocess
import tempfile
import time
import unittest
from contextlib import closing
from pathlib import Path

from sides import SHARE, Linux, wait_until
from testbed import nbd
from testbed.process import Process

MIB = 1 << 20
HOST = (os.environ["PEER_HOST_IP"], os.environ["PEER_HOST_IP2"])
GUEST = (os.environ["PEER_GUEST_IP"], os.environ["PEER_GUEST_IP2"])
# Linux sends a heartbeat every 5 s, and gives a path up after 35 s of silence.
IDLE_SECONDS = 40
# The guest is emulated, and can be silent for seconds.
PATIENT = "--heartbeat-timeout 20"
SCRIPTS = itertools.count()


class Rnbd(unittest.TestCase):
    def setUp(self):
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.processes = []

    def in_guest(self, script):
        file = SHARE / f"rnbd-{next(SCRIPTS)}.sh"
        file.write_text(f"trap 'dmesg | tail' ERR\n{script}")
        job = Linux(f"bash -eu {file}")
        wait_until(lambda: job.status() is not None, script)
        if job.status() != 0:
            self.fail("\n".join([f"status {job.status()}", job.output(),
                                 *(each.describe() for each in self.processes)]))
        return job.output()

    def start_here(self, arguments, ready):
        process = Process([], f"softhca block {arguments}".split(), os.environ, self.directory)
        self.addCleanup(process.close)
        self.processes.append(process)
        process.wait_until(lambda: ready in process.stderr, ready)
        return process

    def cut(self):
        """Silently drops what the second path brings to this side, and what it takes away."""
        subprocess.run(["nft", f"""table ip cut {{
            chain input {{ type filter hook input priority 0; ip daddr {HOST[1]} drop; }}
            chain output {{ type filter hook postrouting priority 0; ip saddr {HOST[1]} drop; }}
        }}"""], check=True)
        self.addCleanup(subprocess.run, "nft delete table ip cut".split(), check=True)

    def status(self):
        return json.loads(subprocess.check_output("softhca block status --json".split()))[0]

    def map_disk(self, name, options=""):
        paths = " ".join(f"--path {source},{target}" for source, target in zip(HOST, GUEST))
        self.start_here(f"map {name} --nbd nbd {paths} --policy round-robin --connect-timeout 60 "
                        f"{options}", "is ready")
        return self.enterContext(closing(nbd.Client(self.directory / "nbd")))

    def exercise(self, client):
        """Returns what the first 4 MiB of the disk must now hold."""
        dice = random.Random(1)
        model = bytearray(dice.randbytes(4 * MIB))
        client.write(0, model)
        for length in [512, 4096, 777, 126976, 300_000] * 4:
            offset = dice.randrange(len(model) - length)
            model[offset:offset + length] = data = dice.randbytes(length)
            client.write(offset, data, nbd.FUA if length == 4096 else 0)
        client.call(nbd.ZERO, 8192, 65536)
        model[8192:8192 + 65536] = bytes(65536)
        client.call(nbd.TRIM, 8 * MIB, MIB)
        client.call(nbd.FLUSH)
        self.assertTrue(client.read(0, len(model)) == model)
        return model


class LinuxMaps(Rnbd):
    SESSION = "/sys/class/rtrs-client/linux"

    def test_ext4_on_two_paths_outlives_idleness_and_a_cut(self):
        (self.directory / "disk").write_bytes(bytes(64 * MIB))
        server = self.start_here(f"serve --dir . --listen 0.0.0.0 {PATIENT}", "serving")
        paths = " ".join(f"path=ip:{source},ip:{target}" for source, target in zip(GUEST, HOST))
        # If an ARP reply is too quick, Linux's rdma_cm misses it and waits for 30 s.
        self.in_guest(f"""
            echo >/dev/udp/{HOST[0]}/9; echo >/dev/udp/{HOST[1]}/9
            modprobe ext4""")
        self.in_guest(f"""
            echo sessname=linux {paths} device_path=disk >/sys/class/rnbd-client/ctl/map_device
            echo round-robin >{self.SESSION}/mpath_policy
            mkfs.ext4 -q /dev/rnbd0""")
        self.in_guest("""
            mount -m /dev/rnbd0 /run/disk
            head -c 3M /dev/urandom | tee /run/data >/run/disk/before
            sync /run/disk/before""")
        closures = server.stderr.count("is closed")
        # On a starved machine Linux may have dropped a path by now. It is back after 31 s.
        time.sleep(IDLE_SECONDS)
        self.assertEqual(server.stderr.count("is closed"), closures, server.stderr)
        self.assertEqual([path["state"] for path in self.status()["sessions"][0]["paths"]],
                         ["connected", "connected"])

        self.cut()
        self.in_guest("""
            cp /run/data /run/disk/after
            fstrim /run/disk
            umount /run/disk""")
        statistics = self.in_guest(f"""
            blockdev --flushbufs /dev/rnbd0
            mount /dev/rnbd0 /run/disk
            cmp /run/data /run/disk/before
            cmp /run/data /run/disk/after
            umount /run/disk
            cat {self.SESSION}/paths/*{HOST[0]}/stats/rdma
            cp /run/data {SHARE}/data""")
        # Linux takes over a minute to take leave of a path that is silent.
        subprocess.run("nft flush table ip cut".split(), check=True)
        self.in_guest("echo normal >/sys/block/rnbd0/rnbd/unmap_device")
        # Linux counts them on the path that took them over.
        self.assertGreater(int(statistics.split()[-1]), 0, "requests that failed over")

        subprocess.run(["e2fsck", "-fn", self.directory / "disk"], check=True, capture_output=True)
        after = subprocess.run(["debugfs", "-R", "cat after", self.directory / "disk"],
                               check=True, capture_output=True).stdout
        self.assertTrue(after == (SHARE / "data").read_bytes())


class LinuxServes(Rnbd):
    def use_server(self, always_invalidate, queue_depth, options=PATIENT):
        self.in_guest(f"""
            modprobe -r rnbd-server rtrs-server
            modprobe rtrs-server always_invalidate={always_invalidate} \
                sess_queue_depth={queue_depth}
            modprobe -a rnbd-server loop
            rm -f /run/image; truncate -s 16M /run/image
            losetup -D; losetup /dev/loop0 /run/image""")
        client = self.map_disk("/dev/loop0", options)
        self.assertEqual(client.size, 16 * MIB)
        model = self.exercise(client)
        self.in_guest(f"head -c 4M /run/image >{SHARE}/image")
        self.assertTrue((SHARE / "image").read_bytes() == model)
        self.assertEqual([path["last_error"] for path in self.status()["paths"]], [None, None])
        return client

    def test_renewed_keys_at_depth_512_and_an_idle_session(self):
        client = self.use_server("Y", 512)
        time.sleep(IDLE_SECONDS)
        client.read(0, 4096)
        self.assertEqual([path["last_error"] for path in self.status()["paths"]], [None, None])

    def test_renewed_keys_at_depth_16_with_invalidation(self):
        self.use_server("Y", 16, f"{PATIENT} --invalidate-keys")

    def test_fixed_keys_at_depth_512_with_invalidation(self):
        self.use_server("N", 512, f"{PATIENT} --invalidate-keys")

    def test_fixed_keys_at_depth_16_and_a_cut(self):
        client = self.use_server("N", 16)
        self.cut()
        self.exercise(client)
        self.assertGreater(self.status()["paths"][1]["failed_over"], 0)


class OnSoftRoce(Rnbd):
    def test_our_server_runs_on_the_adapter_of_linux(self):
        self.in_guest(f"""
            modprobe -r rnbd-server
            mkdir -p /run/disks; truncate -s 16M /run/disks/disk
            setsid softhca block serve --hardware --dir /run/disks --listen 0.0.0.0 {PATIENT} &
            echo $! >/run/server.pid
            peer_wait_port 1234""")
        self.addCleanup(self.in_guest, "kill $(</run/server.pid)")
        model = self.exercise(self.map_disk("disk", f"{PATIENT} --invalidate-keys"))
        self.in_guest(f"head -c 4M /run/disks/disk >{SHARE}/image")
        self.assertTrue((SHARE / "image").read_bytes() == model)
