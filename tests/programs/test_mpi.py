"""Open MPI over UCX and over libfabric, running the example that checks its collectives."""

import re
import shutil

from harness import BUILD, ProgramTest, assert_silent
from test_cluster import ClusterTest

OVER_UCX = "--mca pml ucx -x UCX_TLS=rc_verbs,ud_verbs,self"
OVER_LIBFABRIC = "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include 'verbs;ofi_rxm'"

# The user has no login shell. mpirun races with its remote shell's exec().
NOISE = r".* unhandled shell|.* plm:[rs]sh: Warning: setpgid"


def check_job(test, job, ranks):
    assert_silent(job, noise=NOISE)
    test.assertEqual(re.findall(rf"{ranks} ranks, (\d+) bytes each: correct", job.stdout),
                     ["8", "4000", "320000"])


class OneHost(ProgramTest):
    def test_16_ranks_over_ucx(self):
        shutil.copy(BUILD / "tests/bin/collectives", self.testbed.work)
        command = f"mpirun -np 16 --oversubscribe {OVER_UCX} softhca run -- ./collectives"
        check_job(self, self.testbed.host().run(command, {"TMPDIR": str(self.testbed.work)}), 16)


class Cluster(ClusterTest):
    def run_job(self, hosts, mtu, ranks, options=""):
        shutil.copy(BUILD / "tests/bin/collectives", self.testbed.work)
        (self.testbed.work / "cluster.toml").write_text(f"version = 1\nmtu = {mtu}\n")
        job = self.end_of(self.start(f"--hosts {hosts} cluster.toml", f"""
            mpirun -np {ranks} {options} ./collectives
            softhca on host{hosts - 1} \\
              cat /sys/class/infiniband/softhca0/ports/1/counters/port_rcv_data"""))
        self.assertEqual(job.status, 0, job.describe())
        check_job(self, job, ranks)
        self.assertGreater(4 * int(job.stdout.split()[-1]), 320000, "the rail was not used")

    def test_8_ranks_on_4_hosts_use_the_rails_with_no_flags(self):
        self.run_job(hosts=4, mtu=1500, ranks=8)

    def test_4_ranks_on_2_hosts_over_libfabric(self):
        self.run_job(hosts=2, mtu=9000, ranks=4, options=OVER_LIBFABRIC)
