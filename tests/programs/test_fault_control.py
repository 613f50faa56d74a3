"""Fault rules as a test steers them: ids, waits, counts and seeds, on one host and in a cluster."""

import json
import re

from harness import ProgramTest
from test_faults import dissect
from testbed.process import finish

PINGPONG_PORT = 18515
ENDLESS = "-n 1000000000"
UNFIRED = 67

# serve HOST [OPTION...] starts a server there. reach HOST [OPTION...] is its client on host0.
SHELL_FUNCTIONS = f"""
serve() {{
  host=$1; shift
  softhca on $host -- ibv_rc_pingpong -d softhca0 -g 1 -n 20 "$@" >/dev/null &
  until softhca on $host -- ss -Hltn | grep -q :{PINGPONG_PORT}; do sleep 0.01; done
}}
reach() {{
  host=$1; shift
  ibv_rc_pingpong -d softhca0 -g 1 -n 20 "$@" $host >/dev/null && echo reached || echo failed
}}
state() {{ softhca on $1 -- cat /sys/class/infiniband/$2/ports/1/state; }}
carrier() {{ softhca on $1 -- ip link show eth0 | grep -oE 'NO-CARRIER|LOWER_UP'; }}
"""


class FaultControlTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.host = self.testbed.host()

    def attempt(self, command):
        process = self.host.start(command)
        process.wait_until(lambda: process.status is not None, "its end")
        return process

    def pingpong(self, server_options, client_options, arguments):
        command = "softhca run {} -- ibv_rc_pingpong -g 1 " + arguments
        return (self.host.serve(command.format(server_options), PINGPONG_PORT),
                self.host.start(command.format(client_options) + " 127.0.0.1"))


class OnOneHost(FaultControlTest):
    def rules(self):
        return json.loads(self.host.run("softhca fault list --json").stdout)["rules"]

    def test_a_rule_is_known_by_its_id_until_it_is_removed(self):
        _, client = self.pingpong("", "", ENDLESS)
        client.wait_until(lambda: "RTS" in self.host.run("softhca ps").stdout, "a connection")
        busy, idle = self.host.run("softhca fault add duplicate drop,opcode=READ").stdout.split()
        self.host.run(f"softhca fault wait {busy} --count 10")
        self.assertEqual(self.attempt(f"softhca fault wait {idle} --timeout 10ms").status, 124)
        self.host.run(f"softhca fault remove {busy}")
        self.assertEqual(self.rules(), [
            {"id": int(idle), "rule": "drop,opcode=READ", "matched": 0, "fired": 0}])
        self.host.run(f"softhca fault remove {idle}")
        for command in "wait", "remove":
            refusal = self.attempt(f"softhca fault {command} {idle}")
            self.assertEqual(refusal.status, 1)
            self.assertIn(f"there is no fault rule {idle}", refusal.stderr)

        fatal = self.host.run(f"softhca fault add --pid {client.pid} complete=12").stdout
        client.wait_until(lambda: client.status == 1, "its failure")
        self.host.run(f"softhca fault wait {fatal}")

    def test_a_run_counts_each_rule_and_can_fail_for_one_that_never_fired(self):
        run = "softhca run --fault command=NOP,delay=1us --fault drop {} -- sh -c '{}'"
        twice = "ibv_devinfo; ibv_devinfo"
        strict = self.attempt(run.format("--require-faults", twice))
        self.assertEqual(strict.status, UNFIRED)
        self.assertEqual(re.findall(r"fault rule (.*)", strict.stderr),
                         ["'command=NOP,delay=1us' fired 2 times", "'drop' never fired"])
        self.assertEqual(self.attempt(run.format("", twice)).status, 0)
        self.assertEqual(self.attempt(run.format("--require-faults", "exit 7")).status, 7)
        self.host.run("softhca run --require-faults --fault command=NOP,delay=1us ibv_devinfo")

    def test_a_name_or_an_option_that_could_do_nothing_is_refused(self):
        for options, words in (("--fault drop,peer=host1", "only a cluster has host names"),
                               ("--require-faults", "without --fault")):
            refusal = self.attempt(f"softhca run {options} true")
            self.assertEqual(refusal.status, 2)
            self.assertIn(words, refusal.stderr)

    def lost_requests(self, seed):
        """The client's lost packets, by their distance from its first, which it draws at random."""
        capture = self.testbed.work / "lossy.pcap"
        capture.unlink(missing_ok=True)
        # The client's last ACK is spared, since it exits without waiting to send that again.
        options = f"--fault drop=5%,opcode=SEND --seed {seed} --pcap {capture.name}"
        server, client = self.pingpong("", options, "-n 40 -m 1024")
        finish(server, client)
        first = int(re.search(r"local address: .* PSN (\w+)", client.stdout)[1], 16)
        rows = dissect(capture, "infiniband.bth.psn", "frame.comment")
        return sorted((int(psn) - first) % 2**24 for psn, comment in rows if "dropped" in comment)

    def test_a_seed_loses_the_same_requests(self):
        lost = self.lost_requests(1)
        self.assertGreater(len(lost), 2)
        self.assertEqual(self.lost_requests(1), lost)
        self.assertNotEqual(self.lost_requests(2), lost)


class InACluster(FaultControlTest):
    def cluster(self, options, script, status=0):
        run = self.attempt(["softhca", "cluster", *options.split(), "--", "sh", "-ec",
                            SHELL_FUNCTIONS + script])
        self.assertEqual(run.status, status, run.describe())
        return run

    def test_a_rule_waits_for_its_program_on_its_host_and_outlives_it(self):
        run = self.cluster("--require-faults", """
            id=$(softhca fault add command=NOP,delay=1us,host=host1,program=ibv_devinfo)
            softhca fault add drop,program=absent
            for host in host0 host1 host1; do softhca on $host ibv_devinfo >/dev/null; done
            softhca fault wait $id --count 2
            softhca fault remove $id
            softhca on host1 ibv_devinfo >/dev/null""", UNFIRED)
        self.assertEqual(run.stdout, "2\n")
        self.assertEqual(re.findall(r"fault rule '(\w+).*' (.*)", run.stderr),
                         [("command", "fired 2 times"), ("drop", "never fired")])

    def test_a_request_on_one_host_takes_its_rail_down_for_all_its_programs(self):
        run = self.cluster("--rails 2 --timeout-scale 0.2", """
            id=$(softhca fault add port-down,host=host1,device=softhca0,nth=5)
            serve host1
            reach host1 &
            softhca fault wait $id
            state host1 softhca0; state host1 softhca1; state host0 softhca0
            softhca fault remove $id
            state host1 softhca0""")
        self.assertEqual(re.findall("DOWN|ACTIVE", run.stdout), ["DOWN"] + ["ACTIVE"] * 3)

    def test_a_partition_cuts_rdma_between_two_hosts_and_nothing_else(self):
        run = self.cluster("--hosts 3 --timeout-scale 0.2", """
            id=$(softhca fault add partition,host=host1,peer=host0)
            serve host1; reach host1
            serve host2; reach host2
            softhca fault remove $id
            serve host1; reach host1""")
        self.assertEqual(run.stdout.split(), ["failed", "reached", "reached"])
        self.assertRegex(run.stderr, "RETRY_EXC_ERR(.*\n)*.*rule 'partition,host=host1,peer=host0'")

    def test_a_host_that_is_down_loses_every_network_until_it_is_back(self):
        run = self.cluster("--timeout-scale 0.2", f"""
            id=$(softhca fault add host-down,host=host1,nth=10)
            serve host0 -e {ENDLESS}; server=$!
            softhca on host1 -- ibv_rc_pingpong -g 1 {ENDLESS} host0 >/dev/null || echo failed
            kill $server
            softhca fault wait $id
            until [ $(carrier host1) = NO-CARRIER ]; do sleep 0.01; done
            carrier host0
            softhca fault remove $id
            until state host1 softhca0 | grep -q ACTIVE; do sleep 0.01; done
            serve host1; reach host1""")
        self.assertEqual(run.stdout.split(), ["failed", "LOWER_UP", "reached"])
        self.assertIn("'host-down,host=host1,nth=10' fired once", run.stderr)

    def test_a_program_that_starts_during_a_removal_does_not_find_the_device(self):
        run = self.cluster("--rails 2", """
            count() { softhca on $1 ibv_devices | grep -c softhca; }
            id=$(softhca fault add --host host1 device-removal,device=softhca1)
            count host0; count host1
            softhca fault remove $id
            count host1""")
        self.assertEqual(run.stdout.split(), ["2", "1", "2"])

    def test_a_port_that_no_device_has_is_refused(self):
        added = self.cluster("", "softhca fault add port-down,port=3", 2)
        for run in added, self.cluster("--fault port-down,port=3", "true", 2):
            self.assertRegex(run.stderr, "there is no port 3, .* device=softhcaN")
        self.cluster("--fault port-down,port=1", "softhca fault add drop,port=1")

    def test_a_sender_names_the_rule_that_took_its_peers_port_down(self):
        run = self.cluster("--rails 2 --timeout-scale 0.2", """
            softhca fault add port-down,host=host1,device=softhca1
            softhca fault add port-down,host=host1,device=softhca0,after=60min
            softhca fault add port-down,host=host1,device=softhca0
            serve host1
            reach host1""")
        self.assertRegex(run.stderr, "note: fault rule 'port-down,host=host1,device=softhca0' has "
                         "fired.*\n  try: Between hosts, check whether the peer's port or link")

    def test_a_name_that_the_cluster_lacks_is_refused(self):
        run = self.cluster("", """
            for rule in drop,host=host2 drop,peer=host1-rail1 drop,device=softhca1 host-down; do
              softhca fault add $rule || echo $?
            done
            softhca fault add --host host0,nth=1 drop || echo $?""")
        self.assertEqual(run.stdout.split(), ["2"] * 5)
        self.assertIn("whose hosts are host0 to host1", run.stderr)
