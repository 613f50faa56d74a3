"""The conditions that the other tests claim to run under, and their ability to fail."""

import os
import select

from harness import BUILD, Place, ProgramTest
from testbed.network import Testbed
from testbed.process import PATIENCE, ProgramFailed, finish


class Harness(ProgramTest):
    def test_programs_have_no_rights_home_or_locked_memory(self):
        script = 'id -u; ulimit -l; test -e "$HOME" || echo homeless; grep CapEff /proc/self/status'
        facts = self.testbed.host().run(["sh", "-c", script]).stdout.split()
        self.assertEqual(facts, ["65534", "0", "homeless", "CapEff:", "0" * 16])

    def test_a_lone_host_has_only_its_loopback_up(self):
        interfaces = self.testbed.host().run("ip -brief link show up").stdout.splitlines()
        self.assertEqual([line.split()[0] for line in interfaces], ["lo"])

    def test_hosts_of_a_cluster_reach_each_other(self):
        first, _, third = self.testbed.cluster(3, mtu=9000)
        accept = "import socket; print(socket.create_server(('', 7000)).accept()[1][0])"
        server = first.serve(["python3", "-c", accept], 7000)
        third.run(["bash", "-c", f": >/dev/tcp/{first.address}/7000"])
        finish(server)
        self.assertEqual(server.stdout.strip(), third.address)

    def test_a_daemon_ends_with_its_own_testbed_only(self):
        def start_daemon(testbed):
            script = "echo $(setsid -f sh -c 'echo $$; exec >&-; sleep 600; :')"
            descriptor = os.pidfd_open(int(testbed.host().run(["sh", "-c", script]).stdout))
            self.addCleanup(os.close, descriptor)
            return descriptor

        spared = start_daemon(self.testbed)
        with Testbed(BUILD) as inner:
            ended = start_daemon(inner)
        self.assertEqual(select.select([ended, spared], [], [], PATIENCE)[0], [ended])

    def test_a_bad_status_a_message_or_a_hang_fails_the_test(self):
        host = self.testbed.host()
        with self.assertRaisesRegex(ProgramFailed, "status 3"):
            Place(host, host).run("sh -c 'exit 3'")
        with self.assertRaisesRegex(ProgramFailed, "Unexpected on standard error: oh"):
            Place(host, host).run("sh -c 'echo oh >&2'")
        with self.assertRaisesRegex(ProgramFailed, "still running"):
            finish(host.start("sleep 1000"), timeout=0.01)
