"""UCX: Debian's, and conda-forge's, which brings a newer rdma-core with it."""

import re
import shutil
import subprocess
import unittest

from harness import BUILD, ProgramTest, assert_silent
from test_mpi import OVER_UCX, check_job
from test_rails import ON_RAILS, Node, bytes_sent
from testbed import ucx
from testbed.process import finish


def public_verbs(library):
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    return set(re.findall(r"(\w+)@@(IBVERBS_1\.\d+)", symbols))


def run_perftest(test, hosts, program, transports, benchmarks, options=""):
    """Runs each line of `benchmarks`, which is a name and options, over one connection."""
    (test.testbed.work / "benchmarks").write_text("\n".join(benchmarks) + "\n")
    command = f"softhca run {options} -- {ucx.perftest(program)} -b benchmarks -n 200 -w 10 -f -v"
    environment = {"UCX_TLS": transports}
    if set(benchmarks) & set(ONE_SIDED):
        # With its default fence, UCX ends its puts with a read whose key does not exist. Versions
        # before 1.16 have neither that fence nor the variable.
        environment |= {"UCX_FENCE_MODE": "weak", "UCX_WARN_UNUSED_ENV_VARS": "n"}
    server = hosts[0].serve(command, ucx.PORT, environment)
    client = hosts[-1].start(f"{command} {hosts[0].address}", environment)
    finish(server, client)
    assert_silent(server, client)
    test.assertNotRegex(server.stdout + client.stdout, r"UCX +(ERROR|WARN +(?!CPU affinity))")
    test.assertEqual(re.findall(r"^(\w+),.*?\b200,", client.stdout, re.MULTILINE),
                     [line.split()[0] for line in benchmarks], client.stdout)


TAGGED = ["short -t tag_lat -s 8", "long -t tag_bw -s 300000"]
ONE_SIDED = ["put -t ucp_put_bw -s 10000", "get -t ucp_get -s 10000"]


class DebianUcx(ProgramTest):
    def test_rc_verbs_on_one_host(self):
        run_perftest(self, [self.testbed.host()], "ucx_perftest", "rc_verbs,ud_verbs",
                     TAGGED + ONE_SIDED)

    def test_ud_verbs_between_hosts(self):
        run_perftest(self, self.testbed.pair(mtu=1500), "ucx_perftest", "ud_verbs", TAGGED)


@unittest.skipUnless(shutil.which("micromamba"), "micromamba is not installed")
class CondaForgeTest(ProgramTest):
    @classmethod
    def setUpClass(cls):
        cls.installed = BUILD / "conda-forge"
        if not (cls.installed / "bin/ucx_perftest").exists():
            subprocess.run(["micromamba", "create", "--yes", "--quiet", "--prefix", cls.installed,
                            "--override-channels", "--channel", "conda-forge", "ucx", "rdma-core"],
                           check=True)

    def setUp(self):
        super().setUp()
        # The build tree may be where the unprivileged user cannot read it.
        self.prefix = self.testbed.work / "conda-forge"
        for folder in "bin", "lib":
            shutil.copytree(self.installed / folder, self.prefix / folder, symlinks=True,
                            ignore=shutil.ignore_patterns("*.a"))


class CondaForgeUcx(CondaForgeTest):
    def test_every_public_verb_is_exported_with_its_version(self):
        newest = public_verbs(self.prefix / "lib/libibverbs.so.1")
        missing = newest - public_verbs(next(BUILD.glob("lib*/libsofthca.so")))
        self.assertGreater(len(newest), 50)
        self.assertEqual(missing, set())

    def test_devinfo(self):
        report = self.testbed.host().run(f"softhca run -- {self.prefix}/bin/ibv_devinfo -v").stdout
        self.assertRegex(report, r"state:\s+PORT_ACTIVE")
        self.assertIn("ODP_SUPPORT_IMPLICIT", report)

    def test_rc_verbs_between_hosts(self):
        run_perftest(self, self.testbed.pair(mtu=1500), f"{self.prefix}/bin/ucx_perftest",
                     "rc_verbs,ud_verbs", TAGGED)

    def test_one_sided_work_over_rc_verbs(self):
        run_perftest(self, [self.testbed.host()], f"{self.prefix}/bin/ucx_perftest",
                     "rc_verbs,ud_verbs", ONE_SIDED)

    def test_rc_verbs_under_mpi(self):
        libraries = f"-x LD_LIBRARY_PATH={self.prefix}/lib"
        shutil.copy(BUILD / "tests/bin/collectives", self.testbed.work)
        command = f"mpirun -np 3 --oversubscribe {OVER_UCX} {libraries} softhca run ./collectives"
        check_job(self, self.testbed.host().run(command, {"TMPDIR": str(self.testbed.work)}), 3)


class CondaForgeUcxOnRails(CondaForgeTest, Node):
    def test_long_messages_spread_over_both_rails(self):
        run_perftest(self, [self.away, self.home], f"{self.prefix}/bin/ucx_perftest",
                     "rc_verbs,ud_verbs", ["long -t tag_bw -s 100000"], ON_RAILS)
        for rail in "r0", "r1":
            self.assertGreater(bytes_sent(self.home, rail), 5_000_000, rail)
