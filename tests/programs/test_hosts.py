"""rdma_cm between network namespaces: shared UDP ports, dead peers and silent ones."""

import os
import shutil
import signal
import time

from harness import BUILD, ProgramTest, assert_silent
from test_rdmacm_utils import RPING_CHATTER
from testbed.process import finish

PORT = 7174


def events_of(process, name):
    """The status and the time of each such event that idle_peer has printed."""
    lines = [line.split() for line in process.stdout.split("\n")[:-1]]
    return [(int(status), float(when)) for event, status, when in lines if event.endswith(name)]


class Hosts(ProgramTest):
    def setUp(self):
        super().setUp()
        shutil.copy(BUILD / "tests/bin/idle_peer", self.testbed.work)

    def listen(self, host, count=1, port=PORT, options=""):
        return host.serve_rdma_cm(f"softhca run {options} -- ./idle_peer listen :: {port} {count}",
                                  port)

    def dial(self, host, address, count=1, port=PORT, options=""):
        return host.start(f"softhca run {options} -- ./idle_peer connect {address} {port} {count}")

    def await_events(self, process, name, count=1):
        process.wait_until(lambda: len(events_of(process, name)) >= count, f"{count} of {name}")
        return events_of(process, name)

    def connected(self, server_host, client_host, count=1, port=PORT, options=""):
        ends = (self.listen(server_host, count, port, options),
                self.dial(client_host, server_host.address, count, port, options))
        for end in ends:
            self.await_events(end, "ESTABLISHED", count)
        return ends

    def assert_all_disconnected(self, survivor, count):
        finish(survivor)
        self.assertEqual([status for status, _ in events_of(survivor, "DISCONNECTED")], [0] * count)

    def test_several_processes_on_several_hosts_listen_and_connect_at_once(self):
        hosts = self.testbed.cluster(3, mtu=1500)
        rping = "softhca run -- rping -V -C 20 -S 5000"
        calls = [(server, client, 7000 + number) for server in hosts
                 for number, client in enumerate(hosts)]
        servers = [server.serve_rdma_cm(f"{rping} -s -p {port}", port) for server, _, port in calls]
        clients = [client.start(f"{rping} -c -a {server.address} -p {port}")
                   for server, client, port in calls]
        finish(*servers, *clients)
        assert_silent(*servers, *clients, noise=RPING_CHATTER)

    def test_ipv6_works_with_global_and_link_local_addresses(self):
        server_host, client_host = self.testbed.pair(mtu=1500)
        for number, host in enumerate((server_host, client_host), start=1):
            host.configure("ip -6 address flush dev eth0")
            for prefix in ("2001:db8", "fe80"):
                host.configure(f"ip address add {prefix}::{number}/64 dev eth0 nodad")
        for address in ("2001:db8::1", "fe80::1%eth0"):
            rping = "softhca run -- rping -V -C 5 -S 5000"
            server = server_host.serve_rdma_cm(f"{rping} -s -a ::", PORT)
            finish(server, client_host.start(f"{rping} -c -a {address}"))

    def test_the_last_process_of_a_host_is_missed_when_it_is_killed(self):
        for victim in (0, 1):
            ends = self.connected(*self.testbed.pair(mtu=1500), count=30)
            ends[victim].stop()
            self.assert_all_disconnected(ends[1 - victim], 30)

    def test_a_killed_process_is_missed_while_its_neighbours_stay_connected(self):
        hosts = self.testbed.pair(mtu=1500)
        server, client = self.connected(*hosts, count=30)
        bystanders = self.connected(*hosts, port=PORT + 1)
        server.stop()
        self.assert_all_disconnected(client, 30)
        self.assertEqual([process.status for process in bystanders], [None, None])

    def test_more_survivors_than_the_dead_host_sends_icmp_errors_all_hear_of_it(self):
        server_host, client_host = self.testbed.pair(mtu=1500)
        # With this, the host sends a burst of six errors and then one a minute.
        server_host.configure("sh -c 'echo 60000 >/proc/sys/net/ipv4/icmp_ratelimit'")
        server = self.listen(server_host, count=10)
        clients = [self.dial(client_host, server_host.address) for _ in range(10)]
        self.await_events(server, "ESTABLISHED", 10)
        server.stop()
        for client in clients:
            self.assert_all_disconnected(client, 1)

    def test_a_stopped_process_does_not_keep_messages_from_its_neighbours(self):
        hosts = self.testbed.pair(mtu=1500)
        # The first to see a message reads for its whole host from then on.
        reader, its_peer = self.connected(*hosts)
        neighbour = self.listen(hosts[0], port=PORT + 1)
        self.await_events(neighbour, "LISTENING")
        os.kill(reader.pid, signal.SIGSTOP)
        self.dial(hosts[1], hosts[0].address, port=PORT + 1)
        self.await_events(neighbour, "ESTABLISHED")
        self.assertIsNone(its_peer.status)

    def test_a_burst_of_requests_waits_for_a_stopped_listener_on_the_same_host(self):
        host = self.testbed.host()
        server = self.listen(host, count=500)
        os.kill(server.pid, signal.SIGSTOP)
        # No request is repeated within the test, so each must arrive the first time.
        client = self.dial(host, host.address, count=500, options="--timeout-scale 100")
        self.await_events(client, "ROUTE_RESOLVED", 500)
        os.kill(server.pid, signal.SIGCONT)
        self.await_events(client, "ESTABLISHED", 500)

    def test_an_ipv6_group_spans_hosts(self):
        hosts = self.testbed.pair(mtu=1500)
        for number, host in enumerate(hosts, start=1):
            host.configure(f"ip address add 2001:db8::{number}/64 dev eth0 nodad")
        mckey = "softhca run -- stdbuf -oL mckey -m ff05::1234 -C 10"
        receiver = hosts[0].start(f"{mckey} -b 2001:db8::1")
        receiver.wait_until(lambda: "joined" in receiver.stdout, "the join")
        finish(receiver, hosts[1].start(f"{mckey} -b 2001:db8::2 -s -o"))
        self.assertIn("data transfers complete", receiver.stdout)

    def test_silence_does_not_end_an_idle_connection(self):
        hosts = self.testbed.pair(mtu=1500)
        # The scale shrinks every timeout of the connection manager to under two seconds.
        ends = self.connected(*hosts, options="--timeout-scale 0.02")
        hosts[0].configure("ip address flush dev eth0")
        time.sleep(4)
        self.assertEqual([end.status for end in ends], [None, None])

    def test_a_port_with_no_listener_is_rejected_whether_or_not_softhca_runs_there(self):
        server_host, client_host = self.testbed.pair(mtu=1500)
        for explanation in ("nothing on 192.0.2.1 has the RoCE UDP port open", "on port 9"):
            client = self.dial(client_host, server_host.address, port=9)
            finish(client)
            self.assertEqual([status for status, _ in events_of(client, "REJECTED")], [8])
            self.assertRegex(client.stderr, f"no listener:? {explanation}")
            if "nothing" in explanation:
                self.listen(server_host)

    def test_a_host_that_drops_requests_is_unreachable_after_sixteen_tries(self):
        _, client_host = self.testbed.pair(mtu=1500)
        client_host.configure("ip neighbour add 192.0.2.9 lladdr 02:00:00:00:00:09 dev eth0")
        client = self.dial(client_host, "192.0.2.9", options="--timeout-scale 0.01")
        finish(client)
        self.assertEqual([status for status, _ in events_of(client, "UNREACHABLE")], [-110])
        self.assertIn("no answer after 16 tries", client.stderr)

    def test_an_address_that_nobody_has_fails_to_resolve(self):
        _, client_host = self.testbed.pair(mtu=1500)
        client = self.dial(client_host, "192.0.2.9")
        finish(client)
        self.assertEqual([status for status, _ in events_of(client, "ADDR_ERROR")], [-110])

    def test_a_second_fabric_works_locally_and_is_told_who_holds_the_udp_port(self):
        hosts = self.testbed.pair(mtu=1500)
        self.connected(*hosts)
        self.listen(hosts[0], port=PORT + 1, options="--fabric second")
        local = self.dial(hosts[0], hosts[0].address, port=PORT + 1, options="--fabric second")
        self.await_events(local, "ESTABLISHED")
        self.assertEqual(local.stderr, "")

        remote = self.dial(hosts[0], hosts[1].address, options="--fabric second")
        remote.wait_until(lambda: "--port" in remote.stderr, "the notice")
        self.assertIn("default", remote.stderr)

    def test_fabrics_have_their_own_ports(self):
        host = self.testbed.host()
        for fabric in ("first", "second"):
            self.await_events(self.listen(host, options=f"--fabric {fabric}"), "LISTENING")
