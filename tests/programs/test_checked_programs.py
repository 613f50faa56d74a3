"""Stock programs under --check and --hostile. docs/checking.md explains their true findings."""

import shutil

from harness import BUILD
from test_bugs import FINDINGS, BugTest
from testbed import perftest, ucx

OPTIONS = "--check --check-json findings"


class CheckedPrograms(BugTest):
    def check_pair(self, server_command, client_command, port, findings=(), options=OPTIONS,
                   is_rdma_cm=False):
        """Both must succeed, with exactly these `findings`."""
        (self.testbed.work / "findings").unlink(missing_ok=True)
        serve = self.host.serve_rdma_cm if is_rdma_cm else self.host.serve
        server = serve(f"softhca run {options} -- {server_command}", port)
        client = self.attempt(f"softhca run {options} -- {client_command}")
        self.judge([client, self.end_of(server)], findings)

    def judge(self, processes, findings=()):
        for process in processes:
            if process.status == FINDINGS:
                self.assertIn("the program exited with 0\n", process.stderr)
            else:
                self.assertEqual(process.status, 0, process.describe())
        found = {finding["check"] for finding in self.findings_in("findings")}
        self.assertEqual(found, set(findings),
                         "".join(process.stderr for process in processes))

    def test_pingpongs(self):
        for program in "rc_pingpong", "rc_pingpong -e", "rc_pingpong -N -t", "uc_pingpong", \
                "ud_pingpong -s 1000", "srq_pingpong":
            for options in OPTIONS, f"{OPTIONS} --hostile":
                with self.subTest(program, options=options):
                    command = f"ibv_{program} -g 1 -n 50"
                    self.check_pair(command, f"{command} 127.0.0.1", perftest.PORT,
                                    ["receive-buffer-shared"], options=options)

    def test_rping(self):
        self.check_pair("rping -s -V -C 50", "rping -c -a 127.0.0.1 -V -C 50", 7174,
                        is_rdma_cm=True)

    def test_ucx(self):
        for transports in "rc_verbs,ud_verbs", "ud_verbs":
            with self.subTest(transports):
                command = (f"env UCX_TLS={transports} {ucx.perftest()}"
                           " -t tag_bw -s 30000 -n 300 -w 10")
                self.check_pair(command, f"{command} 127.0.0.1", ucx.PORT)

    def test_libfabric(self):
        self.host = self.testbed.pair(mtu=1500)[0]
        for endpoint in "verbs -e msg", "verbs -e dgram", "'verbs;ofi_rxm' -e rdm":
            with self.subTest(endpoint):
                command = f"env FI_VERBS_GID_IDX=1 fi_pingpong -p {endpoint} -c -I 20 -S 900"
                self.check_pair(command, f"{command} {self.host.address}", 47592,
                                ["receive-buffer-shared"] if "dgram" in endpoint else [])

    def test_libfabrics_cache_is_no_finding_unless_it_is_off(self):
        self.host = self.testbed.pair(mtu=1500)[0]
        shutil.copy(BUILD / "tests/bin/cached_region", self.testbed.work)
        command = f"softhca run {OPTIONS} --fail-on alive-at-exit -- ./cached_region"
        self.judge([self.attempt(command)])
        self.judge([self.attempt(f"{command} early", {"FI_MR_CACHE_MAX_COUNT": "0"})],
                   ["memory-released"])

    def test_mpi(self):
        shutil.copy(BUILD / "tests/bin/collectives", self.testbed.work)
        job = self.attempt(f"softhca run {OPTIONS} -- mpirun -np 3 --oversubscribe --mca pml ucx "
                           "-x UCX_TLS=rc_verbs,ud_verbs,self ./collectives",
                           {"TMPDIR": str(self.testbed.work)})
        self.judge([job])
        self.assertEqual(job.stdout.count("correct"), 3)
