"""The limits in docs/limits.md: what is at one works, and what is beyond it is told so.

LIMITS_IN_FULL=1 adds those that take seconds, gigabytes or a thousand processes.
"""

import json
import os
import re
import shutil
import unittest

from harness import BUILD, ProgramTest

MIB = 1 << 20
in_full_only = unittest.skipUnless(os.environ.get("LIMITS_IN_FULL") == "1", "set LIMITS_IN_FULL=1")


def scenario(top="", hosts=2, flows=1):
    return (f"version = 1\n{top}\n[topology]\nhosts = {hosts}\n"
            f"[[flows]]\nfrom = 0\nto = 1\ncount = {flows}\n")


def padded(text, size):
    """Comments bring it to `size` bytes."""
    lines, rest = divmod(size - len(text), 1024)
    return text + ("#" * 1023 + "\n") * lines + "#" * rest


class LimitTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.host = self.testbed.host()
        shutil.copy(BUILD / "tests/bin/to_the_limit", self.testbed.work)

    def attempt(self, command):
        process = self.host.start(command)
        process.wait_until(lambda: process.status is not None, "its end")
        return process

    def assert_refused(self, command, words):
        process = self.attempt(command)
        self.assertEqual(process.status, 2, process.stderr)
        self.assertIn(words, process.stderr)

    def file(self, text):
        (self.testbed.work / "file").write_text(text)
        return "./file"


class Device(LimitTest):
    def drive(self, arguments, options=""):
        return self.host.run(f"softhca run {options} -- ./to_the_limit {arguments}")

    @in_full_only
    def test_objects(self):
        limits = {"qp": 65_536, "cq": 131_072, "srq": 65_536, "mr": 524_288, "mw": 262_144,
                  "pd": 1_048_576, "ah": 1_048_576}
        for kind, limit in limits.items():
            self.assertEqual(self.drive(f"objects {kind}").stdout, f"{limit}, then ENOMEM\n")

    def test_objects_of_a_profile(self):
        kinds = ("qp", "cq", "srq", "mr", "mw", "pd", "ah")
        profile = "version = 1\n[limits]\n" + "".join(
            f"max_{kind} = {limit}\n" for limit, kind in enumerate(kinds, 3))
        options = f"--verbose --firmware {self.file(profile)}"
        for limit, kind in enumerate(kinds, 3):
            run = self.drive(f"objects {kind}", options)
            self.assertEqual(run.stdout, f"{limit}, then ENOMEM\n")
            self.assertIn(f"ENOMEM: the device has room for {limit} of", run.stderr)

    def test_queues(self):
        for dimension, limit in {"sends": 32_768, "receives": 32_768, "completions": 4_194_303,
                                 "sges": 32, "inline": 1024}.items():
            self.assertEqual(self.drive(f"queue {dimension} {limit}").stdout, "made\n")
            beyond = self.drive(f"queue {dimension} {limit + 1}", "--verbose")
            self.assertEqual(beyond.stdout, "EINVAL\n")
            self.assertIn(f"is {limit + 1}; the limit is {limit}\n", beyond.stderr)

    @in_full_only
    def test_the_longest_message(self):
        self.assertEqual(self.drive(f"message {1 << 31}").stdout,
                         f"{1 << 31} bytes, the last 'z'\n")

    def test_a_longer_message(self):
        run = self.drive(f"message {(1 << 31) + 1}")
        self.assertEqual(run.stdout, "local length error\n")
        self.assertIn(f"the limit is {1 << 31}", run.stderr)

    @in_full_only
    def test_processes(self):
        run = self.drive("processes", "--verbose")
        self.assertEqual(run.stdout, "991, then ENOMEM\n")
        self.assertIn("room for 991 of", run.stderr)

    def test_descriptors_in_transit(self):
        shutil.copy(BUILD / "tests/bin/in_transit", self.testbed.work)
        for link in "local", "udp":
            self.host.run(f"softhca run --link {link} -- ./in_transit")

    def test_addresses(self):
        batch = "".join(f"address add 10.9.0.{number}/32 dev lo\n" for number in range(1, 141))
        self.host.configure(f"ip -batch {self.testbed.work / self.file(batch)}")
        table = self.host.run("softhca run -- ibv_devinfo -v").stdout
        self.assertEqual(re.findall(r"GID\[ *(\d+)\]", table)[-1], "127")
        self.assertIn("limit of 128 addresses", self.attempt("softhca doctor").stdout)

    def test_the_backlog_of_a_listener(self):
        # Without the scale, the request that was dropped would be repeated and dropped again.
        for requests, dropped in (1024, 0), (1025, 1):
            run = self.host.start(
                f"softhca run --timeout-scale 1000 -- ./to_the_limit backlog 5000 {requests}")

            def count():
                answer = json.loads(self.host.run(f"softhca stat --json --pid {run.pid}").stdout)
                return answer["processes"][0]["counters"]["dropped_packets"]

            run.wait_until(lambda: run.stdout == "sent\n" and count() >= dropped, "the requests")
            self.assertEqual(count(), dropped)
            run.stop()

    def test_a_report_that_is_larger_than_a_socket_buffer(self):
        run = self.host.start("softhca run --timeout-scale 1000 -- ./to_the_limit backlog 1 3000")
        run.wait_until(lambda: run.stdout == "sent\n", "the requests")
        report = json.loads(self.host.run("softhca ps --json").stdout)["processes"][0]
        self.assertGreater(len(report["cm_ids"]), 3000)
        self.assertGreater(len(json.dumps(report, separators=",:")), 212_992)

    def test_packets_that_a_rule_delays(self):
        self.assertEqual(self.drive("departures 9000", "--cc none --fault delay=1000s").stdout,
                         "8192\n")


class Input(LimitTest):
    def check_edge(self, command, text_of, limit, words):
        self.host.run(command.format(self.file(text_of(limit))))
        self.assert_refused(command.format(self.file(text_of(limit + 1))), words)

    def test_the_sizes_of_files(self):
        self.check_edge("softhca run --firmware {} -- true",
                        lambda size: padded("version = 1\n", size), MIB, "the limit is 1 MiB")
        self.check_edge("softhca run --check --suppressions {} -- true",
                        lambda size: padded("", size), MIB, "the limit is 1 MiB")
        self.check_edge("sh -c 'softhca explain <{}'",
                        lambda size: padded("status 12\n", size), MIB, "the limit is 1 MiB")
        self.assert_refused("softhca sim /dev/zero", "the limit is 16 MiB")

    @in_full_only
    def test_the_largest_scenario(self):
        self.check_edge("softhca sim --print {}", lambda size: padded(scenario(), size), 16 * MIB,
                        "the limit is 16 MiB")

    def test_what_a_scenario_holds(self):
        command = "softhca sim --print {}"
        self.check_edge(command, lambda count: scenario(hosts=count), 8192, "from 2 to 8192")
        self.check_edge(command, lambda count: scenario(flows=count), 200_000, "to 200000")
        self.check_edge(
            command, lambda count: scenario(f"faults = {['drop=0.1%,peer=10.0.0.1'] * count}"),
            100, "up to 100 rules")

    def test_the_devices_of_a_profile(self):
        command = "softhca run --firmware {} -- ibv_devinfo"
        self.check_edge(command, lambda count: "version = 1\n" + "[[device]]\n" * count, 16,
                        "can have 16 devices")
        self.check_edge(command, "version = 1\n[[device]]\nports = {}".format, 8, "from 1 to 8")

    def test_nesting(self):
        # No key has use for such depths, so at the limit the complaint is about the key.
        for command in "softhca sim ", "softhca firmware show ":
            for text, words in (("a = " + "[" * 256 + "]" * 256, "'a'"),
                                ("a = " + "[" * 257 + "]" * 257, "depth of 256"),
                                ("a" + ".a" * 64 + " = 1", "'a'"),
                                ("a" + ".a" * 65 + " = 1", "at most 64 dots"),
                                ("a = [\n" + ("{a" + ".a" * 64 + " = [\n") * 127 + "]}" * 127 + "]",
                                 "'a'")):
                self.assert_refused(command + self.file(f"version = 1\n{text}"), words)

    def test_fault_rules_fill_a_variable_and_each_that_never_fired_is_named(self):
        def run_with(size):
            rules = [f"drop,nth={number:0500}" for number in range(1, 200)]
            rules.append("drop,nth=" + "200".zfill(size - len(";".join([*rules, "drop,nth="]))))
            return ["softhca", "run", *(f"--fault={rule}" for rule in rules), "true"]

        self.assertEqual(self.host.run(run_with(131_057)).stderr.count("never fired"), 200)
        self.assert_refused(run_with(131_058), "--fault: 131058 bytes in all are too many")

    def test_a_rule_for_a_running_process(self):
        run = self.host.start("softhca run -- ./to_the_limit backlog 1 0")
        run.wait_until(lambda: run.stdout == "sent\n", "the device")
        rule = "softhca fault add drop,nth="
        self.assertIn(f"to process {run.pid}", self.host.run(rule + "1".zfill(1015)).stderr)
        self.assert_refused(rule + "1".zfill(1016), "the limit is 1024 bytes")

    def test_the_runs_of_a_sweep(self):
        self.assert_refused("softhca sweep --seeds 1000001 true", "from 1 to 1000000")
