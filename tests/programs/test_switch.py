"""`softhca cluster --rate`. No test needs the machine to keep up with the rate."""

import json
import os
import re
import signal
import time
from pathlib import Path

from harness import ProgramTest
from testbed.process import finish

# Two hosts send to host0 until a process has counted the event that $1 names.
INCAST = """
for host in 1 2; do
  port=$((18515 + host))
  pingpong="ibv_rc_pingpong -e -g 1 -m 4096 -s 1000000 -n 1000000 -p $port"
  $pingpong &
  until ss -Hltn "sport = $port" | grep -q .; do sleep 0.02; done
  softhca on host$host $pingpong host0 &
done
until softhca stat --json | grep -q "\\"$1\\": *[1-9]"; do sleep 0.05; done
"""

ECHO = """
import socket
connection = socket.create_server(("", 7000)).accept()[0]
connection.sendall(connection.makefile("rb").read())
"""
ASK_FOR_ECHO = """
import random, socket, time
data = random.Random(1).randbytes(500_000)
while (connection := socket.socket()).connect_ex(("host1-rail1", 7000)) != 0:
    time.sleep(0.01)
start = time.monotonic()
connection.sendall(data)
connection.shutdown(socket.SHUT_WR)
assert connection.makefile("rb").read() == data
print(time.monotonic() - start)
"""
BROADCAST = """
import socket
sender = socket.socket(type=socket.SOCK_DGRAM)
sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
for _ in range(100):
    sender.sendto(bytes(8000), ("10.0.0.255", 9))
"""
# It polls the clock, and sends too little to fill a port of 10 Mb/s.
POLLING_SENDER = """
import socket, time
sender = socket.socket(type=socket.SOCK_DGRAM)
for _ in range(50):
    sender.sendto(bytes(8000), ("host1-rail0", 9))
    until = time.monotonic() + 0.04
    while time.monotonic() < until:
        pass
"""


class Switch(ProgramTest):
    def setUp(self):
        super().setUp()
        self.host = self.testbed.host()
        self.work = self.testbed.work

    def start(self, options, table, *command):
        (self.work / "c.toml").write_text(f"version = 1\n{table}\n")
        return self.host.start(["softhca", "cluster", *options.split(), "c.toml", "--", *command])

    def run_script(self, options, table, script, *arguments):
        process = self.start(f"--report r.html {options}", table, "sh", "-ec", script, "sh",
                             *arguments)
        finish(process)
        return process

    def report(self):
        return json.loads(re.search(r'id="data">(.*?)</script>',
                                    (self.work / "r.html").read_text())[1])

    def test_tcp_crosses_the_switches_and_the_router_no_faster_than_the_rate(self):
        process = self.run_script("--rails 2 --rate 50mbit", "host1.subnet = 1",
                                  'softhca on host1 python3 -c "$1" & python3 -c "$2"',
                                  ECHO, ASK_FOR_ECHO)
        self.assertGreater(float(process.stdout), 2 * 500_000 * 8 / 50e6)
        busy = [run["name"] for run in self.report()["runs"]]
        self.assertEqual(len(busy), 2, busy)
        self.assertTrue(all(name.startswith("rail1") for name in busy), busy)

    def test_an_incast_is_marked_and_its_senders_are_told(self):
        self.run_script("--hosts 3 --rate 50mbit", "[switch]\necn_max = '20KB'", INCAST,
                        "cnps_received")
        report = self.report()
        rail, = report["rails"]
        self.assertGreater(rail["marked_packets"], 0)
        self.assertGreater(rail["cnp_packets"], 0)
        self.assertEqual(rail["dropped_packets"], 0)
        self.assertLessEqual({"host1 to host0", "host2 to host0"},
                             {flow["name"] for flow in report["runs"][0]["flows"]})

    def test_without_pfc_a_full_buffer_drops_and_senders_repair(self):
        self.run_script("--hosts 3", "switch = {rate = '50mbit', pfc = false, buffer = '20KB'}",
                        INCAST, "resent_packets")
        rail, = self.report()["rails"]
        self.assertGreater(rail["dropped_packets"], 0)
        self.assertEqual(rail["pfc_pauses"], 0)

    def test_timeouts_stretch_with_a_low_rate_unless_they_are_chosen(self):
        for option, scale in ("", 20), ("--timeout-scale 3", 3):
            process = self.run_script(f"--rate 50mbit {option}", "", "echo $SOFTHCA_TIMEOUT_SCALE")
            self.assertEqual(float(process.stdout), scale)

    def test_a_switch_that_was_held_up_says_so_and_gives_no_figures(self):
        process = self.start(
            "--rate 1gbit --report r.html", "", "sh", "-ec",
            'await() { touch $1; until [ -e $2 ]; do sleep 0.01; done; }; '
            'await started stopped; python3 -c "$0"; await sent resumed', BROADCAST)
        process.wait_until((self.work / "started").exists, "the cluster")
        first_process = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
        os.kill(first_process, signal.SIGSTOP)
        threads = Path(f"/proc/{first_process}/task")
        process.wait_until(
            lambda: all(") T" in stat.read_text() for stat in threads.glob("*/stat")), "a stop")
        (self.work / "stopped").touch()
        process.wait_until((self.work / "sent").exists, "the datagrams")
        time.sleep(0.02)  # Longer than they take on the cable, and the tolerance.
        os.kill(first_process, signal.SIGCONT)
        (self.work / "resumed").touch()
        finish(process)
        self.assertIn("did not keep up with 1 Gb/s", process.stderr)
        self.assertIn("late", self.report()["warning"])
        self.assertNotIn("utilization", self.report()["rails"][0])

    def test_programs_that_other_work_keeps_waiting_are_reported(self):
        if not Path("/proc/self/schedstat").exists():
            self.skipTest("the kernel keeps no statistics of its scheduler")
        processor = str(min(os.sched_getaffinity(0)))
        run = self.host.run(["taskset", "-c", processor, "sh", "-c", """
            nice -n 5 sh -c 'while :; do :; done' &
            softhca cluster --rate 10mbit -- python3 -Sc "$0"; kill $!""", POLLING_SENDER])
        self.assertIn("waited for a processor longer than they ran", run.stderr)

    def test_the_printed_switch_can_be_read_again(self):
        first = self.start("--print --rate 2.5gbit", "switch = {rate = '1gbit', pfc = false}")
        finish(first)
        self.assertIn('rate = "2500mbit"\nbuffer = 375000\npfc = false', first.stdout)
        second = self.start("--print", first.stdout.removeprefix("version = 1"))
        finish(second)
        self.assertEqual(second.stdout, first.stdout)

    def test_a_report_replaces_only_a_page(self):
        run = self.host.run(["sh", "-c", """
            echo mine | tee notes page.HTM > /dev/null; : > empty
            for file in notes page.HTM empty empty; do
              softhca sim incast --duration 1ms --report $file > /dev/null; echo $?
            done 2>&1; cat notes"""])
        self.assertRegex(run.stdout, "'notes' exists and is not a report.*\n2\n0\n0\n0\nmine\n$")

    def test_mistakes_are_refused_before_anything_runs(self):
        for options, table, message in [
                ("--rate 100", "", "--rate: '100' is not a rate"),
                ("--report r.html", "", "--report needs --rate"),
                ("--rate 1gbit --report none/r.html", "", "cannot write 'none/r.html'"),
                ("--rate 1gbit --report c.toml", "", "'c.toml' is the cluster file"),
                ("", "switch.pfc = false", "switch.rate: a switch needs this key, or --rate"),
                ("--rate 1gbit", "switch.bufer = 1", "c.toml:2: switch.bufer:"),
                ("--rate 1gbit", "switch.buffer = '9KB'", "switch.buffer must be at least")]:
            with self.subTest(options=options, table=table):
                process = self.start(options, table, "true")
                process.wait_until(lambda: process.status is not None, "its end")
                self.assertIn(message, process.stderr)
                self.assertEqual(process.status, 2)
