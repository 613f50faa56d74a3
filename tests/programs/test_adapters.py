"""rdma_cm and its users, on hosts that have two adapters."""

import json
import re

from block import BlockTest
from harness import Place
from test_rails import ON_RAILS, RAILS, Node
from test_rdmacm_utils import PERFTEST_CHATTER, PING_PORT, run_pair
from testbed import perftest
from testbed.process import finish

LIBFABRIC_PORT = 47592
UP, DOWN = "connected", "disconnected"

NO_NETDEVS = 'version = 1\n[[device]]\nname = "first"\n[[device]]\nname = "second"\n'


class LinkedNode(Node):
    """Servers run on `self.away`, whose addresses end in 2."""

    def setUp(self):
        super().setUp()
        for host in (self.home, self.away):
            host.wait_for_carrier("r0")
            host.wait_for_carrier("r1")


class TwoAdapters(LinkedNode):
    def listen(self, address="0.0.0.0", options=ON_RAILS):
        return self.away.serve_rdma_cm(f"softhca run {options} -- rping -s -P -a {address}",
                                       PING_PORT)

    def dial(self, arguments, host=None, options=ON_RAILS):
        return (host or self.home).start(f"softhca run {options} -- rping -c -V -C 3 {arguments}")

    def failure_of(self, process):
        process.wait_until(lambda: process.status is not None, "it to fail")
        self.assertNotEqual(process.status, 0, process.describe())
        return process.stderr

    def devices_with_ids(self):
        processes = json.loads(self.away.run("softhca ps --json").stdout)["processes"]
        return [process["device"] for process in processes if process["cm_ids"]]

    def test_an_id_is_on_the_device_whose_interface_has_its_address(self):
        for rail in (0, 1):
            server = self.listen(f"10.{rail}.0.2")
            self.assertEqual(self.devices_with_ids(), [f"rail{rail}"])
            server.stop()

    def test_a_wildcard_listener_hears_every_device_and_every_port(self):
        for profile in ("rails", "ports", "connectx"):
            options = f"--firmware {profile}.toml"
            server = self.listen(options=options)
            finish(self.dial("-a 10.1.0.2", options=options))
            finish(self.dial("-a 10.0.0.2", options=options))
            server.stop()

    def test_an_interface_of_no_device_carries_no_connection(self):
        server = self.away.start(f"softhca run {ON_RAILS} -- rping -s -a 192.0.2.2")
        self.assertIn("rdma_bind_addr: No such device", self.failure_of(server))
        self.assertIn("is from 192.0.2.1, which is an address of no device",
                      self.failure_of(self.dial("-a 192.0.2.2")))
        self.listen()
        for host in (self.home, self.away):
            self.assertIn("(reason 8)", self.failure_of(self.dial("-a 192.0.2.2", host, "")))

    def test_messages_leave_by_their_own_port_when_two_share_a_subnet(self):
        self.share_a_subnet()
        self.listen()
        finish(self.dial("-I 10.0.0.11 -a 10.0.0.12"))

    def test_a_request_that_arrives_by_another_port_is_not_heard(self):
        self.home.configure("ip route add 10.1.0.2/32 dev r0")
        self.listen()
        self.assertIn("(reason 8)", self.failure_of(self.dial("-a 10.1.0.2")))

    def test_an_id_cannot_leave_its_rail(self):
        for host, source in ((self.home, "10.0.0.1"), (self.away, "10.0.0.2")):
            client = self.dial(f"-I {source} -a 10.1.0.2", host)
            self.assertIn("rdma_resolve_addr: Network is unreachable", self.failure_of(client))

    def test_a_rule_for_one_device_or_port_leaves_the_other_alone(self):
        for profile, matcher in (("rails", "device=rail1"), ("ports", "port=2")):
            server = self.listen(options=f"--firmware {profile}.toml --fault cm-reject,{matcher}")
            self.assertIn("(reason 28)", self.failure_of(self.dial("-a 10.1.0.2")))
            finish(self.dial("-a 10.0.0.2"))
            server.stop()

    def test_the_loopback_works_although_no_rail_has_it(self):
        self.listen("127.0.0.1")
        finish(self.dial("-a 127.0.0.1", self.away))

    def test_an_address_that_is_deleted_gives_addr_change(self):
        server = self.listen("10.1.0.2")
        self.away.configure("ip address delete 10.1.0.2/24 dev r1")
        server.wait_until(lambda: "RDMA_CM_EVENT_ADDR_CHANGE" in server.stderr, "the event")

    def test_a_second_device_of_the_same_addresses_takes_over_from_a_removed_one(self):
        (self.testbed.work / "twins.toml").write_text(NO_NETDEVS)
        server = self.listen(options="--firmware twins.toml")
        self.away.run(f"softhca fault add --pid {server.pid} device-removal,device=first")
        finish(self.dial("-a 10.0.0.2"))

    def test_libfabric_has_a_domain_on_each(self):
        run = f"softhca run {ON_RAILS} --"
        listing = self.home.run(f"{run} fi_info -p verbs -t FI_EP_MSG").stdout
        self.assertEqual(set(re.findall(r"domain: (rail\d)$", listing, re.M)), {"rail0", "rail1"})
        command = f"{run} fi_pingpong -p verbs -e msg -d rail1 -c -I 5 -S 4096"
        server = self.away.serve(command, LIBFABRIC_PORT)
        finish(server, self.home.start(f"{command} 192.0.2.2"))


class InfinibandRails(LinkedNode):
    def test_perftest_connects_by_lid_on_each(self):
        (self.testbed.work / "ib.toml").write_text(f'version = 1\nbase = "infiniband"\n{RAILS}')
        place = Place(self.away, self.home, "--firmware ib.toml")
        for rail, program in enumerate(("ib_read_bw", "ib_send_bw -c UD -s 1024")):
            command = f"{program} -R -F -n 20 -d rail{rail}"
            _, client = run_pair(place, command, f"{command} 10.{rail}.0.2", perftest.PORT,
                                 PERFTEST_CHATTER)
            self.assertRegex(client.stdout, r"Link type +: IB")
            self.assertEqual([row.iterations for row in perftest.bandwidths(client.stdout)], [20])


class DiskOverTwoAdapters(LinkedNode, BlockTest):
    def setUp(self):
        super().setUp()
        self.host = self.home
        options = f"{ON_RAILS} --heartbeat-interval 50ms --heartbeat-timeout 250ms"
        self.server = self.away.start(
            f"softhca block serve --dir disks --listen 10.0.0.2 --listen 10.1.0.2 {options}")
        self.server.wait_until(lambda: "softhca: serving" in self.server.stderr, "the server")
        self.mapping = self.map(f"--policy round-robin {options}", paths=("10.0.0.2", "10.1.0.2"))
        self.client = self.connect()
        self.written = b""

    def write_and_verify(self):
        for _ in range(4):
            block = bytes([len(self.written) // 4096 + 1]) * 4096
            self.client.write(len(self.written), block)
            self.written += block
        self.assertEqual(self.client.read(0, len(self.written)), self.written)

    def survive_the_loss_of_each(self, lose, restore):
        for rail in (0, 1):
            lose(rail)
            self.write_and_verify()
            self.wait_for_states(self.mapping, *(DOWN if each == rail else UP for each in (0, 1)))
            restore(rail)
            self.wait_for_states(self.mapping, UP, UP)
            self.write_and_verify()
        self.assertEqual([path["device"] for path in self.status()["paths"]], ["rail0", "rail1"])
        self.assertEqual(self.disk.read_bytes()[:len(self.written)], self.written)

    def survive_removals_on(self, host):
        self.survive_the_loss_of_each(
            lambda rail: host.run(f"softhca fault add device-removal,device=rail{rail}"),
            lambda _rail: host.run("softhca fault clear"))

    def test_it_survives_each_link_going_down(self):
        self.survive_the_loss_of_each(lambda rail: self.away.configure(f"ip link set r{rail} down"),
                                      lambda rail: self.away.configure(f"ip link set r{rail} up"))

    def test_it_survives_the_removal_of_each_of_the_servers_devices(self):
        self.survive_removals_on(self.away)

    def test_it_survives_the_removal_of_each_of_its_own_devices(self):
        self.survive_removals_on(self.host)

    def test_it_survives_each_address_being_deleted_and_added_again(self):
        def change(verb):
            return lambda rail: self.away.configure(
                f"ip address {verb} 10.{rail}.0.2/24 dev r{rail}")

        self.survive_the_loss_of_each(change("delete"), change("add"))
