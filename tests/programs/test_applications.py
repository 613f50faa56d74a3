"""Applications that were written for real adapters."""

import json
import random
import socket
from pathlib import Path

from harness import Place, ProgramTest, assert_silent
from testbed.process import finish

MEBIBYTE = 1 << 20


class Monitor:
    """QEMU's machine protocol."""

    def __init__(self, process, path):
        self._socket = socket.socket(socket.AF_UNIX)
        process.wait_until(lambda: self._socket.connect_ex(str(path)) == 0, "the monitor")
        self._lines = self._socket.makefile("rw")
        self.call("qmp_capabilities")

    def call(self, command, **arguments):
        json.dump({"execute": command, "arguments": arguments}, self._lines)
        self._lines.flush()
        for message in map(json.loads, self._lines):
            if "error" in message:
                raise AssertionError(message["error"])
            if "return" in message:
                return message["return"]
        raise AssertionError(f"QEMU ended during {command}")

    def close(self):
        self._lines.close()
        self._socket.close()


class Applications(ProgramTest):
    def setUp(self):
        super().setUp()
        self.place = Place(*self.testbed.pair(mtu=9000))
        self.server, self.client = self.place.server_host, self.place.client_host
        self.on_device = self.place.on_device

    def test_xsrq_pingpong(self):
        command = "ibv_xsrq_pingpong -g 1 -n 100 -s 5000"
        for process in self.place.run_pair(command, command + " {server}", 18515):
            self.assertIn("success", process.stdout)

    def test_qperf(self):
        self.server.serve(self.on_device("qperf"), 19765)
        tests = ["rc_lat", "rc_rdma_read_bw", "ver_rc_fetch_add", "ver_rc_compare_swap"]
        client = self.client.run(self.on_device(f"qperf {{server}} -cm1 -t 1 {' '.join(tests)}"))
        assert_silent(client)
        for test in tests:
            self.assertRegex(client.stdout, rf"{test}:\n +\w+ += +[1-9]")

    def test_fio(self):
        job = "fio --thread --output-format=json --name=job --ioengine=rdma --port=8998 " \
            "--bs=64k --size=4m --iodepth=4"
        server = self.server.serve_rdma_cm(self.on_device(f"{job} --rw=read"), 8998)
        client = self.client.start(self.on_device(
            f"{job} --rw=write --verb=write --hostname={{server}} --output=report"))
        finish(server, client)
        report = (self.testbed.work / "report").read_text()
        result = json.loads(report[report.index("{"):])["jobs"][0]
        self.assertEqual((result["error"], result["write"]["io_bytes"]), (0, 4 * MEBIBYTE))

    def test_tcp_program_through_rsockets(self):
        preload = {"LD_PRELOAD": str(next(Path("/usr/lib").glob("*/rsocket/librspreload.so")))}
        command = "NPtcp -i -n 5 -l 1024 -u 70000 -o /dev/null"  # -i checks the data.
        server = self.server.serve_rdma_cm(self.on_device(command), 5002, preload)
        self.assertFalse(self.server.listens_on(5002), "it could fall back to TCP")
        client = self.client.start(self.on_device(command + " -h {server}"), preload)
        finish(server, client)
        self.assertRegex(client.stderr, r"655\d\d bytes +5 times --> +Integrity check passed")

    def test_iser(self):
        target, initiator = "iqn.2001-04.com.example:disk", "iqn.2001-04.com.example:client"
        disk = self.testbed.work / "disk"
        disk.write_bytes(random.Random(1).randbytes(4 * MEBIBYTE))
        disk.chmod(0o666)
        control = {"TGT_IPC_SOCKET": str(self.testbed.work / "tgt")}
        daemon = self.server.serve_rdma_cm(self.on_device("tgtd -f"), 3260, control)
        daemon.wait_until((self.testbed.work / "tgt.0").exists, "the control socket")
        for command in [f"--mode target --op new --targetname {target}",
                        f"--mode logicalunit --op new --lun 1 --backing-store {disk}",
                        "--mode target --op bind --initiator-address ALL",
                        f"--mode target --op bind --initiator-name {initiator}"]:
            self.server.run(f"tgtadm --lld iser --tid 1 {command}", control)

        # This reads blocks, and sends them back for the target to compare with its disk.
        check = f"iscsi-test-cu -i {initiator} -f -t SCSI.Verify10.Simple"
        client = self.client.run(self.on_device(f"{check} iser://{{server}}/{target}/1"))
        self.assertRegex(client.stdout, r"tests +1 +1 +1 +0")
        self.assertNotIn("VERIFY10 is not implemented", client.stdout)

    def test_qemu_live_migration(self):
        memory = random.Random(1).randbytes(8 * MEBIBYTE)
        (self.testbed.work / "sent").write_bytes(memory)
        qemu = "qemu-system-x86_64 -S -m 32 -nodefaults -display none -accel tcg"
        destination = self.server.serve_rdma_cm(self.on_device(
            f"{qemu} -qmp unix:to,server,nowait -incoming rdma:{{server}}:4444"), 4444)
        source = self.client.start(self.on_device(
            f"{qemu} -qmp unix:from,server,nowait -device loader,file=sent,addr={MEBIBYTE}"))
        sender = Monitor(source, self.testbed.work / "from")
        receiver = Monitor(destination, self.testbed.work / "to")
        self.addCleanup(sender.close)
        self.addCleanup(receiver.close)

        sender.call("migrate", uri=f"rdma:{self.server.address}:4444")
        source.wait_until(lambda: sender.call("query-migrate")["status"] in ("completed", "failed"),
                          "the end of the migration")
        self.assertEqual(sender.call("query-migrate")["status"], "completed", source.describe())
        destination.wait_until(lambda: receiver.call("query-status")["status"] != "inmigrate",
                               "the guest to arrive")
        receiver.call("pmemsave", val=MEBIBYTE, size=len(memory), filename="received")
        self.assertTrue((self.testbed.work / "received").read_bytes() == memory)
