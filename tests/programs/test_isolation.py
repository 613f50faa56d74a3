"""Who may hold an rdma_cm port, whom a client reaches, and what --link and --netdev keep out."""

import json
import os
import unittest

from crowd import install
from harness import ProgramTest
from test_hosts import PORT, events_of
from testbed.network import NOBODY
from testbed.perftest import PORT as PINGPONG_PORT
from testbed.process import finish

SECOND_USER = NOBODY - 1
needs_second_user = unittest.skipUnless(os.getuid() == 0, "a second user needs root")

DEAF = "will not hear other hosts"


class TwoHosts(ProgramTest):
    """`self.home` and `self.away` are joined by eth0 (192.0.2.N) and by eth1 (198.51.100.N)."""

    def setUp(self):
        super().setUp()
        self.peer = install(self.testbed, "idle_peer")
        self.home, self.away = self.testbed.pair(mtu=1500)
        self.home.configure(f"ip link add eth1 type veth peer name eth1 netns {self.away.pid}")
        for number, host in enumerate((self.home, self.away), start=1):
            host.configure(f"ip address add 198.51.100.{number}/24 dev eth1")
            host.configure(f"ip address add 2001:db8::{number}/64 dev eth0 nodad")
            host.configure(f"ip address add 2001:db8:1::{number}/64 dev eth1 nodad")
            host.configure("ip link set eth1 up")
        for host in (self.home, self.away):
            host.wait_for_carrier("eth1")

    def try_to_listen(self, address="::", port=PORT, options="", wrapper="", user=NOBODY):
        """Returns once the program listens or has failed."""
        server = self.home.start(
            f"{wrapper} softhca run {options} -- {self.peer} listen {address} {port} 100",
            user=user)
        server.wait_until(lambda: events_of(server, "LISTENING") or server.status is not None,
                          "the bind")
        return server

    def listen(self, *arguments, **keywords):
        server = self.try_to_listen(*arguments, **keywords)
        self.assertIsNone(server.status, server.describe())
        return server

    def dial(self, host, address, port=PORT, options="", user=NOBODY):
        return host.start(f"softhca run {options} -- {self.peer} connect {address} {port} 1",
                          user=user)

    def assert_reaches(self, client, server):
        client.wait_until(lambda: events_of(client, "ESTABLISHED"), "the connection")
        self.assertEqual(len(events_of(server, "CONNECT_REQUEST")), 1, server.describe())

    def assert_rejected(self, client, server):
        client.wait_until(lambda: events_of(client, "REJECTED") or events_of(client, "ESTABLISHED"),
                          "an answer")
        self.assertEqual([status for status, _ in events_of(client, "REJECTED")], [8])
        self.assertEqual(events_of(server, "CONNECT_REQUEST"), [])


class Ports(TwoHosts):
    def assert_taken(self, *arguments, **keywords):
        rival = self.try_to_listen(*arguments, **keywords)
        self.assertEqual(rival.status, 1, rival.describe())
        self.assertIn("rdma_bind_addr: Address already in use", rival.stderr)
        self.assertIn("another user or fabric of this host holds", rival.stderr)

    @needs_second_user
    def test_a_second_user_cannot_bind_what_overlaps_a_reachable_port(self):
        for first, second in (("0.0.0.0", "0.0.0.0"), ("0.0.0.0", "192.0.2.1"),
                              ("192.0.2.1", "0.0.0.0"), ("192.0.2.1", "192.0.2.1"),
                              ("::", "192.0.2.1"), ("0.0.0.0", "::"), ("2001:db8::1", "::"),
                              ("2001:db8::1", "2001:db8::1")):
            with self.subTest(first=first, second=second):
                owner = self.listen(first)
                self.assert_taken(second, user=SECOND_USER)
                owner.stop()

    @needs_second_user
    def test_a_second_user_binds_what_does_not_overlap(self):
        self.listen("192.0.2.1")
        self.listen("198.51.100.1", user=SECOND_USER)
        self.listen("2001:db8::1", user=SECOND_USER)

    @needs_second_user
    def test_a_port_is_free_for_a_second_user_once_its_owner_is_killed(self):
        self.listen().stop()
        server = self.listen(user=SECOND_USER)
        self.assert_reaches(self.dial(self.away, "192.0.2.1"), server)

    @needs_second_user
    def test_an_ephemeral_port_is_held_against_a_second_user(self):
        server = self.away.serve_rdma_cm(f"softhca run -- {self.peer} listen :: {PORT} 1", PORT)
        self.assert_reaches(self.dial(self.home, "192.0.2.2"), server)
        process, = json.loads(self.home.run("softhca ps --json").stdout)["processes"]
        port = process["cm_ids"][0]["local"].rpartition(":")[2]
        self.assert_taken("0.0.0.0", port, user=SECOND_USER)

    def test_a_second_fabric_cannot_bind_a_reachable_address_of_the_first(self):
        for first in ("::", "192.0.2.1"):
            owner = self.listen(first)
            self.assert_taken("192.0.2.1", options="--fabric second")
            owner.stop()

    @needs_second_user
    def test_a_local_job_of_a_second_user_has_the_same_port_in_silence(self):
        self.listen()
        for address, options in (("::", "--link local"), ("::", "--netdev lo"), ("127.0.0.1", "")):
            with self.subTest(address=address, options=options):
                server = self.listen(address, options=options, user=SECOND_USER)
                client = self.dial(self.home, "127.0.0.1", options=options, user=SECOND_USER)
                self.assert_reaches(client, server)
                self.assertEqual(server.stderr, "")
                server.stop()

    def test_a_wildcard_of_a_second_fabric_serves_its_own_host_and_says_so_at_once(self):
        first = self.listen()
        second = self.listen(options="--fabric second")
        self.assertIn(f'{DEAF}: UDP port 4791 is held by fabric "default"', second.stderr)
        self.assert_reaches(self.dial(self.home, "192.0.2.1", options="--fabric second"), second)
        self.assertEqual(events_of(first, "CONNECT_REQUEST"), [])

    def test_fabrics_with_their_own_udp_ports_serve_other_hosts_side_by_side(self):
        jobs = ("--fabric first", "--fabric second --port 4792")
        servers = [self.listen("192.0.2.1", options=options) for options in jobs]
        for options, server in zip(jobs, servers):
            self.assert_reaches(self.dial(self.away, "192.0.2.1", options=options), server)

    def test_a_client_does_not_reach_the_listener_of_another_fabric_on_another_host(self):
        for ours, theirs in (("default", "second"), ("second", "default")):
            server = self.listen(options=f"--fabric {theirs}")
            client = self.dial(self.away, "192.0.2.1", options=f"--fabric {ours}")
            self.assert_rejected(client, server)
            finish(client)
            self.assertIn("another fabric has the RoCE UDP port of 192.0.2.1", client.stderr)
            server.stop()


class DeafServers(TwoHosts):
    def serve(self, options):
        server = self.home.start(f"softhca block serve --dir . {options}")
        server.wait_until(lambda: "serving" in server.stderr or server.status is not None,
                          "it to serve or fail")
        return server

    def assert_fails(self, options, reason):
        server = self.serve(options)
        self.assertEqual(server.status, 1, server.describe())
        self.assertIn(reason, server.stderr)
        self.assertNotIn("serving", server.stderr)

    def test_block_serve_exits_if_the_udp_port_is_taken(self):
        self.listen(options="--fabric other")
        self.assert_fails("--allow 192.0.2.0/24", 'UDP port 4791 is held by fabric "other"')
        self.assert_fails("--listen 192.0.2.1 --quiet", "the UDP port is taken")
        self.assertIsNone(self.serve("--listen 127.0.0.1").status)

    def test_block_serve_exits_if_its_options_rule_out_its_address(self):
        for option in ("--link local", "--netdev lo", "--netdev eth1"):
            self.assert_fails(f"--listen 192.0.2.1 {option}", f"{DEAF}: {option} rules out eth0")

    def test_a_listener_on_another_interface_than_netdev_says_so_at_once(self):
        self.assertIn(DEAF, self.listen("192.0.2.1", options="--netdev eth1").stderr)


class Ingress(TwoHosts):
    def start_reader(self, options="", wrapper=""):
        """A neighbour that is the first to get a message, and so reads the shared socket."""
        reader = self.listen(port=PORT + 1, options=options, wrapper=wrapper)
        client = self.dial(self.away, "192.0.2.1", port=9)
        self.assert_rejected(client, reader)
        return reader

    def test_a_request_that_a_neighbour_passes_on_is_rejected(self):
        self.start_reader()
        for options in ("--link local", "--netdev lo", "--netdev eth1", "--port 4792"):
            with self.subTest(options):
                server = self.listen(options=options)
                for address in ("192.0.2.1", "2001:db8::1"):
                    self.assert_rejected(self.dial(self.away, address), server)
                self.assertRegex(server.stderr, f"dropped a packet from 192.0.2.2, .*{options}")
                self.assert_reaches(self.dial(self.home, "192.0.2.1"), server)
                server.stop()

    def test_a_listener_hears_only_its_netdev(self):
        server = self.listen(options="--netdev eth1")
        self.assert_rejected(self.dial(self.away, "192.0.2.1"), server)
        self.assert_reaches(self.dial(self.away, "198.51.100.1"), server)

    def test_a_reader_passes_on_what_its_own_netdev_rules_out(self):
        self.start_reader("--netdev eth1")
        server = self.listen()
        self.assert_reaches(self.dial(self.away, "192.0.2.1"), server)

    def test_a_client_is_told_at_once_that_its_netdev_does_not_lead_to_the_server(self):
        client = self.dial(self.away, "192.0.2.1", options="--netdev eth1")
        client.wait_until(lambda: client.status is not None, "it to fail")
        self.assertIn("rdma_resolve_addr: Network is unreachable", client.stderr)
        self.assertIn("--netdev eth1 rules out", client.stderr)

    def assert_pingpong_is_dropped(self, service, options):
        """The server would exit if its one message came."""
        pingpong = f"ibv_{service}_pingpong -g 1 -n 1 -s 64"
        server = self.home.serve(f"softhca run {options} -- {pingpong}", PINGPONG_PORT)
        client = self.away.start(f"softhca run --netdev eth0 -- {pingpong} 192.0.2.1")
        server.wait_until(lambda: "dropped a packet from 192.0.2.2" in server.stderr, "the drop")
        self.assertIsNone(server.status)
        server.stop()
        client.stop()

    def test_data_through_another_interface_is_dropped(self):
        self.away.configure("ip route add 198.51.100.1/32 via 192.0.2.1")
        for service in ("ud", "uc", "rc"):
            with self.subTest(service):
                self.assert_pingpong_is_dropped(service, "--netdev eth1")

    def test_a_datagram_that_a_neighbour_passes_on_is_dropped(self):
        self.away.configure("ip route add 198.51.100.1/32 via 192.0.2.1")
        # Where the kernel does not steer, the reader passes on every packet.
        self.start_reader(wrapper=f"{install(self.testbed, 'older_kernel')} steering")
        for options in ("--link local --netdev eth0", "--netdev eth1"):
            with self.subTest(options):
                self.assert_pingpong_is_dropped("ud", options)

    def test_udp_within_the_host_arrives_whatever_the_address(self):
        rping = "softhca run --link udp --netdev eth1 -- rping -C 3"
        for address in ("192.0.2.1", "2001:db8::1", "127.0.0.1"):
            server = self.home.serve_rdma_cm(f"{rping} -s -a {address}", PORT)
            finish(server, self.home.start(f"{rping} -c -a {address}"))

    def test_a_group_is_not_heard_through_the_interface_on_which_a_neighbour_joined(self):
        def mckey(host, netdev, arguments):
            return host.start(f"softhca run --netdev {netdev} -- stdbuf -oL "
                              f"mckey -m ff05::1234 -C 10 {arguments}")

        def dropped():
            report = json.loads(self.home.run(f"softhca stat --json --pid {member.pid}").stdout)
            return (report["processes"][0]["counters"] or {}).get("dropped_packets")

        member = mckey(self.home, "eth1", "-b 2001:db8:1::1")
        neighbour = mckey(self.home, "eth0", "-b 2001:db8::1")
        for receiver in (member, neighbour):
            receiver.wait_until(lambda: "joined" in receiver.stdout, "the join")
        finish(neighbour, mckey(self.away, "eth0", "-b 2001:db8::2 -s -o"))
        member.wait_until(lambda: dropped() == 10, "the drops")
        self.assertNotIn("data transfers complete", member.stdout)

    def test_an_xrc_queue_takes_only_what_its_own_process_would_admit(self):
        roles = install(self.testbed, "xrc_roles")
        refused = "remote invalid RD request\n"
        for options, host, outcome in (("--link local", self.away, refused),
                                       ("--netdev eth1", self.away, refused),
                                       ("--netdev eth0", self.away, "success\n"),
                                       ("--link local", self.home, "success\n")):
            with self.subTest(options=options, sender=host.address):
                on_eth0 = f"softhca run --netdev eth0 -- {roles}"
                queue = self.home.start(f"softhca run {options} -- {roles} queue")
                target = self.home.start(f"{on_eth0} target {host.address}")
                sender = host.start(f"{on_eth0} sender 192.0.2.1")
                sender.wait_until(lambda: sender.stdout, "the completion")
                for process in (queue, target, sender):
                    process.stop()
                for name in ("queue", "target", "sender"):
                    (self.testbed.work / name).unlink()
                self.assertEqual(sender.stdout, outcome)
