"""What stock tools see of the devices' place in the host, and of their traffic."""

import json

from harness import Place, ProgramTest
from testbed.perftest import PORT

PROFILE = """
version = 1
[[device]]
name = "left"
netdev = "eth0"
[[device]]
name = "right"
ports = 2
pci = "0000:3b:00.1"
numa_node = 5
rate = "400gbit"
"""
COUNTERS = "/sys/class/infiniband/softhca0/ports/1/counters"


class Devices(ProgramTest):
    def setUp(self):
        super().setUp()
        (self.testbed.work / "two.toml").write_text(PROFILE)
        self.place = Place(*self.testbed.pair(mtu=1500), "--firmware two.toml")

    def lines_of(self, script):
        return self.place.run(f"sh -ec '{script}'").stdout.splitlines()

    def test_each_is_a_pci_function_where_its_profile_says(self):
        self.assertEqual(self.lines_of("realpath /sys/class/infiniband/*/device"),
                         ["/sys/devices/pci5348:01/5348:01:00.0",
                          "/sys/devices/pci0000:3b/0000:3b:00.1"])
        self.assertEqual(self.lines_of("cd /sys/class/infiniband/right; "
                                       "cat device/numa_node device/max_link_speed ports/2/rate"),
                         ["5", "32.0 GT/s PCIe", "400 Gb/sec (4X NDR)"])
        self.assertEqual(self.lines_of("ls /sys/class/net/eth0/device/infiniband"), ["left"])

    def test_the_rdma_tool_lists_them_and_their_ports(self):
        devices = json.loads(self.place.run("rdma -j dev").stdout)
        self.assertEqual([device["ifname"] for device in devices], ["left", "right"])
        links = json.loads(self.place.run("rdma -j link").stdout)
        self.assertEqual([(link["ifname"], link["port"], link["state"]) for link in links],
                         [("left", 1, "ACTIVE"), ("right", 1, "ACTIVE"), ("right", 2, "ACTIVE")])
        self.place.server_host.configure("ip link set eth0 down")
        self.assertRegex(self.place.run("rdma link show left/1").stdout,
                         r"^link left/1 state DOWN .*netdev eth0")


class Counters(ProgramTest):
    def sent_bytes(self, host, options=""):
        return 4 * int(host.run(f"softhca run {options} -- cat {COUNTERS}/port_xmit_data").stdout)

    def test_they_keep_the_traffic_of_this_host_and_fabric_after_its_programs_have_ended(self):
        place = Place(*self.testbed.pair(mtu=1500))
        for run in 1, 2:
            command = "ibv_uc_pingpong -g 1 -s 1000 -n 50"
            place.run_pair(command, command + " {server}", PORT)
            self.assertEqual(self.sent_bytes(place.client_host), run * 50_000)
        self.assertEqual(self.sent_bytes(place.client_host, "--fabric other"), 0)

    def test_they_follow_running_programs_and_do_not_fall_when_those_are_killed(self):
        host = self.testbed.host()
        command = "softhca run -- ibv_rc_pingpong -g 1 -e -n 100000000"
        server = host.serve(command, PORT)
        client = host.start(f"{command} {host.address}")
        client.wait_until(lambda: self.sent_bytes(host) > 0, "traffic")
        seen = self.sent_bytes(host)
        client.stop()
        server.stop()
        self.assertGreaterEqual(self.sent_bytes(host), seen)
