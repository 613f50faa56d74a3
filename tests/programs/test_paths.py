"""Faults of the path between two hosts: the first message names each, and what would work."""

import re

from harness import ProgramTest, assert_silent
from testbed.perftest import PORT as PINGPONG_PORT
from testbed.process import finish


def set_kernel(host, name, value):
    host.configure(f"sh -c 'echo {value} >/proc/sys/net/{name}'")


def cable(near, near_name, near_address, far, far_name, far_address, mtu=1500):
    near.configure(f"ip link add {near_name} type veth peer name {far_name} netns {far.pid}")
    for host, name, address in (near, near_name, near_address), (far, far_name, far_address):
        set_kernel(host, f"ipv6/conf/{name}/accept_dad", 0)
        # The kernel would take 3 s to give up on a neighbour.
        for version in ("ipv4", "ipv6"):
            set_kernel(host, f"{version}/neigh/{name}/retrans_time_ms", 50)
        host.configure(f"ip address add {address}/24 dev {name}")
        host.configure(f"ip link set {name} mtu {mtu} up")
    near.wait_for_carrier(near_name)
    far.wait_for_carrier(far_name)


def add_rule(host, hook, rule, kind="filter"):
    host.configure(f"nft 'table ip test {{ chain test {{ type {kind} hook {hook} priority 0; "
                   f"{rule}; }}; }}'")


class PathTest(ProgramTest):
    """`self.client` is 10.9.1.1 and `self.server` is 10.9.2.1, with `self.router` between them."""

    def setUp(self):
        super().setUp()
        self.client, self.router, self.server = (self.testbed.host() for _ in range(3))
        set_kernel(self.router, "ipv4/ip_forward", 1)
        for net, host in enumerate((self.client, self.server), start=1):
            host.address = f"10.9.{net}.1"
            cable(host, "eth0", host.address, self.router, f"to{net}", f"10.9.{net}.254", mtu=9000)
            host.configure(f"ip route add 10.9.0.0/16 via 10.9.{net}.254")
            # Otherwise one test's packets would use up the errors that the next needs.
            for sender in (host, self.router):
                set_kernel(sender, "ipv4/icmp_ratelimit", 0)

    def start(self, arguments="-g 1", service="rc", server_options="", client_options=""):
        def command(options):
            return f"softhca run {options} -- ibv_{service}_pingpong -e -n 5 {arguments}"

        return (self.server.serve(command(server_options), PINGPONG_PORT),
                self.client.start(f"{command(client_options)} {self.server.address}"))

    def first_message(self, speaker, *others):
        speaker.wait_until(lambda: re.search(r"  try: .*\n", speaker.stderr), "an explanation")
        for process in (speaker, *others):
            process.stop()
        return re.search(r"softhca\[\d+\]: (.*\n(  .*\n)*)", speaker.stderr)[1]

    def server_says(self, **how):
        """The server is the first to reach RTR."""
        return self.first_message(*self.start(**how))

    def client_says(self, **how):
        """The client is the first to send."""
        return self.first_message(*reversed(self.start(**how)))


class AcrossARouter(PathTest):
    def test_a_connected_qp_ignores_its_hop_limit_and_a_datagram_is_told_of_it(self):
        # The pingpong programs ask for a hop limit of 1.
        ends = self.start()
        finish(*ends)
        assert_silent(*ends)
        self.assertRegex(self.client_says(arguments="-g 1 -s 512", service="ud"),
                         r"^packets cannot arrive: .*router 10.9.1.254.* 0x1805 hop-limit")

    def test_a_gid_that_cannot_leave_its_link_is_refused_with_one_that_can(self):
        said = self.server_says(arguments="-g 0")
        self.assertRegex(said, r"^ibv_modify_qp .* ETIMEDOUT: fe80:\S+ is link-local.* 0x1801")
        self.assertIn("note: softhca0 port 1, GID 1 (10.9.2.1 on eth0) can cross routers", said)

        said = self.server_says(server_options="--netdev lo")
        self.assertRegex(said, "ENETUNREACH: 127.0.0.1 is a loopback address, and 10.9.1.1 is not")
        self.assertIn("with --netdev eth0", said)

    def test_a_packet_that_is_too_large_is_named_wherever_it_does_not_fit(self):
        large = "-g 1 -m 4096 -s 4096"
        self.server.configure("ip link set eth0 mtu 1500")
        self.assertRegex(self.client_says(arguments=large),
                         r"0x1806 packet-too-large: only small .* the peer's port is 1024\n")
        self.router.configure("ip link set to2 mtu 2200")
        self.assertRegex(self.client_says(arguments=large), "at most 2200 bytes.* path_mtu of 2048")
        self.client.configure("ip link set eth0 mtu 1500")
        self.assertRegex(self.client_says(arguments=large), "at most 1500 bytes.* path_mtu of 1024")

        ends = self.start("-g 1 -m 4096 -s 1024")
        finish(*ends)
        assert_silent(*ends)

    def test_a_firewall_is_named_with_its_host(self):
        for host, hook, verdict, words in (
                (self.client, "output", "drop", "0x1807 firewall: the firewall of this host"),
                (self.router, "forward", "reject", "0x1807 firewall: the firewall of 10.9.1.254"),
                (self.server, "input", "reject", "0x1809 udp-port-closed: 10.9.2.1 answers"),
                (self.server, "input", "drop", "0x1501 no-answer.*\n  note: .* nobody has reported "
                                               "an error\n  try: .* no firewall drops")):
            with self.subTest(words):
                add_rule(host, hook, f"udp dport 4791 {verdict}")
                said = self.client_says()
                host.configure("nft delete table ip test")
                self.assertIn("softhca0 port 1, GID 1 (10.9.1.1 on eth0) and 10.9.2.1", said)
                self.assertRegex(said, words)

    def test_address_translation_fails_a_request_and_a_connection(self):
        add_rule(self.router, "postrouting", "oifname to2 masquerade", kind="nat")
        words = "arrive from 10.9.2.254 to 10.9.2.1 after address translation"
        self.assertRegex(self.client_says(), f"0x1808 address-translated: the packets {words}")

        server = self.server.serve_rdma_cm("softhca run -- rping -s", 7174)
        client = self.client.start(f"softhca run -- rping -c -a {self.server.address}")
        client.wait_until(lambda: "REJECTED, error 12" in client.stderr, "the rejection")
        for end in (client, server):
            self.assertIn(words, self.first_message(end))


class WithASecondInterface(PathTest):
    """The client's GID is 10.7.0.1, on an interface that leads nowhere."""

    def setUp(self):
        super().setUp()
        cable(self.client, "far", "10.7.0.1", self.testbed.host(), "eth0", "10.7.0.2")

    def test_no_route_and_a_silent_neighbour_are_refused_as_on_linux(self):
        for service, call in ("rc", "ibv_modify_qp"), ("ud", "ibv_create_ah"):
            said = self.server_says(arguments="-g 1 -s 512", service=service,
                                    client_options="--netdev far")
            self.assertRegex(said, f"^{call} failed with ENETUNREACH: this host has no route to "
                                   r"10.7.0.1 \(cause 0x1802")
        self.server.configure("ip route add 10.7.0.0/24 dev eth0")
        self.assertRegex(self.server_says(client_options="--netdev far"),
                         r"ETIMEDOUT: 10.7.0.1 does not answer ARP on eth0 \(cause 0x1803")

    def test_a_rail_that_does_not_lead_there_names_the_device_that_does(self):
        cable(self.server, "far", "10.8.0.1", self.testbed.host(), "eth0", "10.8.0.2")
        (self.testbed.work / "two.toml").write_text(
            'version = 1\n[[device]]\nnetdev = "far"\n[[device]]\nnetdev = "eth0"\n')
        said = self.server_says(server_options="--firmware two.toml",
                                client_options="--netdev eth0")
        self.assertRegex(said, r"ETIMEDOUT: no subnet or router joins far.* \(cause 0x1804")
        self.assertIn("softhca1 port 1, GID 1 (10.9.2.1 on eth0) has a route to 10.9.1.1", said)
