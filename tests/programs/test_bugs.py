"""examples/bugs: each bug is named or exposed, and each corrected twin is clean."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

from harness import BUILD, ProgramTest

SOURCES = Path(__file__).resolve().parents[2] / "examples/bugs"
FINDINGS = 66

# The checks that each program must set off, and no others, with text of the lines that the first
# one's stacks must lead to.
NAMED = {
    "send_buffer_changed": (["send-buffer-changed"], ["post_send(", "!FIXED) await_success"]),
    "receive_buffer_shared": (["receive-buffer-shared"], ["post_receive(", "post_receive("]),
    "freed_while_registered": (["memory-released"], ["!FIXED) free(", "ibv_reg_mr("]),
    "unmapped_while_registered": (["memory-released"], ["!FIXED) munmap(", "ibv_reg_mr("]),
    "remapped_while_registered": (["memory-released", "released-memory-used"],
                                  ["MAP_FIXED", "ibv_mr* mr = ibv_reg_mr("]),
    "stale_key": (["stale-key"], ["ibv_dereg_mr(", "connect_with_defaults("]),
    "lkey_as_rkey": (["swapped-keys"], ["post_write(", "connect_with_defaults("]),
    "unknown_key": (["unknown-key"], ["post_write("]),
    "never_signaled": (["never-signaled"], ["post_write(", "post_write("]),
    "cq_overrun": (["cq-overrun"], ["post_receive(", "connect_ends("]),
    "lost_wakeup": (["lost-wakeup"], ["ibv_req_notify_cq(cq", "connect_with_defaults("]),
    "unacknowledged_events": (["unacknowledged-events"], ["close_ends(", "ibv_get_cq_event("]),
    "unacknowledged_cm_event": (["unacknowledged-events"],
                                ["rdma_destroy_id(", "rdma_get_cm_event("]),
    "excess_acknowledgement": (["excess-acknowledgement"],
                               ["ibv_ack_cq_events(", "ibv_get_cq_event("]),
    "use_after_destroy": (["destroyed-object"],
                          ["post_receive(", "ibv_destroy_qp(", "connect_with_defaults("]),
    "inherited_object": (["inherited-object"], ["ibv_destroy_qp(", "connect_with_defaults("]),
    "region_in_use": (["region-in-use"], ["!FIXED) ibv_dereg_mr(", "post_send(", "ibv_reg_mr("]),
    "loopback_device": (["loopback-device"], ["ibv_alloc_pd(", "rdma_bind_addr("]),
    "window_rkey": (["window-rkey"], ["ibv_post_send(", "ibv_alloc_mw("]),
    "destroyed_in_use": (["destroyed-in-use"],
                         ["ibv_poll_cq(", "!FIXED) close_ends(", "connect_with_defaults("]),
    "leak_per_connection": (["alive-at-exit"],
                            ["ibv_create_cq(", "!FIXED) ibv_destroy_cq(", "close_ends("]),
    "mtu_mismatch": (["mtu-mismatch"], ["connect_ends("]),
    "psn_mismatch": (["psn-mismatch"], ["connect_ends("]),
    "read_depth_mismatch": (["read-depth-mismatch"], ["connect_ends("]),
}
# The examples whose finding is only a note.
OPTIONS = {"leak_per_connection": "--fail-on alive-at-exit",
           "loopback_device": "--fail-on loopback-device"}
HANGS = {"lost_wakeup", "unacknowledged_events", "unacknowledged_cm_event"}

# The one behaviour of --hostile that is enough to expose each, and the REQUIRE that then fails.
EXPOSED = {
    "send_buffer_changed": ("late-read", "b.buffer[0] == 'A'"),
    "reply_before_receive": ("late-receive", "IBV_WC_RNR_RETRY_EXC_ERR"),
    "lkey_as_rkey": ("distinct-keys", "IBV_WC_SUCCESS"),
    "send_queue_overrun": ("exact-depth", "post_write("),
    "single_poll": ("bursts", "received == 1"),
    "poll_then_arm": ("arm-race", "has_event("),
    "failed_completion_fields": ("scramble", "receives == 0"),
    "last_byte_polling": ("out-of-order", "message[0] == 'A'"),
    "data_before_established": ("early-data", "is_ready"),
}
BEHAVIOURS = ["late-read", "late-receive", "bursts", "arm-race", "exact-depth", "scramble",
              "out-of-order", "early-data", "distinct-keys"]


def only(*behaviours):
    return "--hostile --hostile-except " + ",".join(b for b in BEHAVIOURS if b not in behaviours)


class BugTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.host = self.testbed.host()

    def install(self, *programs):
        for program in programs:
            shutil.copy(BUILD / "examples/bugs" / program, self.testbed.work)

    def end_of(self, process):
        process.wait_until(lambda: process.status is not None, "its end")
        return process

    def attempt(self, command, environment=None):
        """Runs a command, which may fail."""
        return self.end_of(self.host.start(command, environment))

    def findings_in(self, file):
        path = self.testbed.work / file
        records = [json.loads(line) for line in path.read_text().splitlines()]
        return [record for record in records if record["severity"] != "note"]


class Bugs(BugTest):
    def test_every_example_is_tested(self):
        examples = {source.stem for source in SOURCES.glob("*.c")} - {"loopback"}
        self.assertEqual(examples, NAMED.keys() | EXPOSED.keys())

    def test_check_names_each_bug_and_its_lines(self):
        self.install(*NAMED)
        runs = {bug: self.host.start(f"softhca run --check {OPTIONS.get(bug, '')} "
                                     f"--check-json {bug}.json -- ./{bug}")
                for bug in NAMED}
        for bug, (checks, lines) in NAMED.items():
            with self.subTest(bug):
                run = runs[bug]
                if bug in HANGS:
                    run.wait_until(lambda: f": {checks[0]}: " in run.stderr, "the finding")
                    self.assertIsNone(run.status)
                    os.kill(run.pid, signal.SIGTERM)
                self.assertEqual(self.end_of(run).status, FINDINGS, run.describe())
                findings = self.findings_in(f"{bug}.json")
                self.assertEqual(sorted({finding["check"] for finding in findings}), checks)
                self.assertRegex(run.stderr, rf"\n  why: (.|\n)* main \S*{bug}\.c:\d+\n")
                self.assert_leads_to(findings, bug, lines)

    def assert_leads_to(self, findings, bug, expected):
        source = (SOURCES / f"{bug}.c").read_text().splitlines()

        def outermost_line(stack):
            lines = [frame["line"] for frame in stack["frames"]
                     if frame.get("file", "").endswith(f"{bug}.c")]
            return source[lines[-1] - 1]

        found = [[outermost_line(stack) for stack in finding["stacks"]] for finding in findings]
        self.assertTrue(any(len(lines) == len(expected)
                            and all(text in line for text, line in zip(expected, lines))
                            for lines in found), found)

    def test_hostile_exposes_each_bug_within_20_seeds(self):
        self.install(*EXPOSED)
        for bug, (behaviour, failure) in EXPOSED.items():
            for options in "--hostile", only(behaviour, "late-read" * (behaviour == "arm-race")):
                with self.subTest(bug, options=options):
                    runs = (self.attempt(f"softhca run {options} --seed {seed} -- ./{bug}")
                            for seed in range(1, 21))
                    failed = next((run for run in runs if run.status != 0), None)
                    self.assertIsNotNone(failed)
                    self.assertRegex(failed.stderr, f"not true: .*{re.escape(failure)}")

    def test_a_behaviour_that_is_turned_off_exposes_nothing(self):
        for bug in "lkey_as_rkey", "send_queue_overrun", "failed_completion_fields", \
                "last_byte_polling", "single_poll":
            with self.subTest(bug):
                self.install(bug)
                self.host.run(f"softhca sweep --seeds 4 --hostile-except {EXPOSED[bug][0]} ./{bug}")

    def test_a_stack_names_the_executable_whatever_its_title(self):
        self.install("unknown_key")
        self.attempt(["softhca", "run", "--check", "--check-json", "found", "--",
                      "bash", "-c", "exec -a title ./unknown_key"])
        modules = re.findall(r'"module": ?"(.*?)"', (self.testbed.work / "found").read_text())
        self.assertIn(str(self.testbed.work / "unknown_key"), modules)

    def test_check_names_a_queue_overrun_that_hostile_provokes(self):
        self.install("send_queue_overrun")
        run = self.attempt("softhca run --check --hostile -- ./send_queue_overrun")
        self.assertEqual(run.status, FINDINGS)
        self.assertRegex(run.stderr, "queue-overrun: .* all 5 slots in the send queue")

    def test_each_twin_is_clean(self):
        for bug in sorted(NAMED.keys() | EXPOSED.keys()):
            with self.subTest(bug):
                self.install(f"{bug}-fixed")
                run = self.host.run(f"softhca run --check {OPTIONS.get(bug, '')} -- ./{bug}-fixed")
                self.assertNotRegex(run.stderr, "error|warning")
                sweep = self.host.run(f"softhca sweep --seeds 5 --check --hostile ./{bug}-fixed")
                self.assertEqual(sweep.stdout, "5 runs: 5 passed\n")


class Reports(BugTest):
    def setUp(self):
        super().setUp()
        self.install("freed_while_registered")

    def test_a_finding_in_any_process_of_the_tree_gives_66(self):
        for inner in "", "softhca run --", "softhca run --check --":
            run = self.attempt(["softhca", "run", "--check", "--", "sh", "-c",
                                f"{inner} ./freed_while_registered; true"])
            self.assertEqual(run.status, FINDINGS, run.describe())

    def test_a_finding_counts_from_another_namespace_or_without_descriptors(self):
        for script in ("unshare --user ./freed_while_registered",
                       "unshare -rpf --mount-proc ./freed_while_registered",
                       "exec 100>&-; ./freed_while_registered"):
            run = self.attempt(["softhca", "run", "--check", "bash", "-c", f"{script}; true"])
            self.assertEqual(run.status, FINDINGS, run.describe())

    def test_a_finding_that_cannot_reach_the_launcher_says_so(self):
        run = self.attempt(["softhca", "run", "--check", "bash", "-c",
                            "exec 100>&-; unshare --user ./freed_while_registered; echo $?"])
        self.assertEqual(run.stdout, f"{FINDINGS}\n")
        self.assertIn("softhca run cannot be told of findings", run.stderr)

    def test_a_daemon_that_outlives_the_launcher_exits_66_itself(self):
        (self.testbed.work / "daemon").write_text(
            "while kill -0 $1 2>/dev/null; do sleep 0.01; done; ./freed_while_registered; echo $?")
        run = self.attempt(["sh", "-c",
                            "softhca run --check sh -c 'sh daemon $PPID &' 2>&1 | cat"])
        self.assertIn("cannot be told of findings: it has ended\n", run.stdout)
        self.assertEqual(run.stdout.splitlines()[-1], str(FINDINGS))

    def test_a_rule_that_fires_in_another_namespace_is_heard_of(self):
        run = self.attempt("softhca run --fault command=ALLOC_PD,delay=1ms --fault drop,nth=999 "
                           "unshare --user ./freed_while_registered")
        self.assertEqual(re.findall(r"fault rule (.*)", run.stderr),
                         ["'command=ALLOC_PD,delay=1ms' fired 2 times",
                          "'drop,nth=999' never fired"])

    def test_an_option_that_could_do_nothing_is_refused(self):
        (self.testbed.work / "empty").touch()
        for option, needed in (("--suppressions empty", "without --check"),
                               ("--fail-on alive-at-exit", "without --check"),
                               ("--check --fail-on alive-at-exi", "did you mean 'alive-at-exit'"),
                               ("--hostile-except bursts", "without --hostile")):
            run = self.attempt(f"softhca run {option} true")
            self.assertEqual(run.status, 2)
            self.assertIn(needed, run.stderr)

    def test_a_process_with_no_launcher_above_it_exits_66_itself(self):
        run = self.attempt(["sh", "-c", 'eval "$(softhca env --check)"; ./freed_while_registered'])
        self.assertEqual(run.status, FINDINGS, run.describe())

    def test_a_run_without_findings_keeps_its_status(self):
        self.assertEqual(self.attempt("softhca run --check sh -c 'exit 3'").status, 3)

    def test_objects_alive_at_exit_are_a_note(self):
        self.install("data_before_established-fixed")
        run = self.host.run("softhca run --check -- ./data_before_established-fixed")
        self.assertRegex(run.stderr, "note: alive-at-exit: .*2 QPs")

    def test_the_device_of_a_loopback_id_is_a_note_since_a_test_for_null_cannot_be_seen(self):
        self.install("loopback_device")
        run = self.host.run("softhca run --check -- ./loopback_device")
        self.assertRegex(run.stderr, "note: loopback-device: .* only after a test")

    def test_fail_on_promotes_only_the_notes_that_it_names(self):
        self.install("leak_per_connection")
        (self.testbed.work / "known").write_text("alive-at-exit:leak_per_connection.c:8")
        for index, (options, expected) in enumerate([
            ("", []),
            ("--fail-on refused-call", [("refused-call", None, None)]),
            ("--fail-on Alive-At-Exit,cq-overrun", [("alive-at-exit", "CQ", 3)]),
            ("--fail-on alive-at-exit --suppressions known", []),
        ]):
            with self.subTest(options):
                run = self.attempt(f"softhca run --check {options} --check-json {index}.json "
                                   "./leak_per_connection")
                self.assertEqual(run.status, FINDINGS if expected else 0)
                self.assertEqual([(finding["check"], finding.get("object"), finding.get("count"))
                                  for finding in self.findings_in(f"{index}.json")], expected)
                self.assertRegex(run.stderr, r"EBUSY(.|\n)*user was created at:(.|\n)*\.c:11\n")

    def suppressed_by(self, text, encoding="utf-8"):
        (self.testbed.work / "known").write_bytes(text.encode(encoding))
        return self.attempt("softhca run --check --suppressions known -- ./freed_while_registered")

    def test_a_suppression_must_match_the_check_and_a_frame(self):
        for text, status in [("memory-released", 0), ("\ufeff# Known.\r\n*: ma?n\r\n", 0),
                             ("# Known.\rstale-key:other\r*:main\r", 0),
                             ("\ufeffstale-key\n\ufeff*:main\n", 0),
                             ("memory-released:freed_*.c", 0), ("stale-key:main", FINDINGS),
                             ("memory-released:other_function", FINDINGS)]:
            with self.subTest(text):
                run = self.suppressed_by(text)
                self.assertEqual((run.status, run.stderr == ""), (status, status == 0))

    def test_a_bad_suppression_is_refused_with_its_line(self):
        run = self.suppressed_by("stale-key\nmemory-relased:main\n")
        self.assertEqual(run.status, 2)
        self.assertRegex(run.stderr, "line 2: .*did you mean 'memory-released'")

    def test_a_suppression_that_could_never_match_is_named_with_the_cause(self):
        for text, encoding, status, cause in [
            ("# Known.\n*:main\n", "utf-16", 2, "line 1: .*UTF-16"),
            ("# Known.\n*:main\n", "utf-16-le", 2, "line 1: .*UTF-16"),
            ("#\r\n\rMemory-Released\r", "utf-8", 2, "line 3: .*did you mean 'memory-released'"),
            ("*:main\tKnown", "utf-8", 2, "line 1: .*control character"),
            ("*:\u00a0main", "utf-8", 2, "line 1: .*no-break"),
            ('*:"main"', "utf-8", 2, "line 1: .*no quotes"),
            ("# Caf\u00e9\n*:MAIN", "latin-1", FINDINGS, "line 2 .*letter case"),
        ]:
            with self.subTest(text):
                run = self.suppressed_by(text, encoding)
                self.assertEqual(run.status, status)
                self.assertRegex(run.stderr, cause)

    def test_the_manual_lists_every_check_and_behaviour(self):
        root = SOURCES.parents[1]
        table = (root / "src/preload/check/checks.hpp").read_text()
        checks = re.findall(r'\{"([a-z-]+)", Severity::', table)
        self.assertGreater(len(checks), 15)
        for names, page in (checks, "checking.md"), (BEHAVIOURS, "sweeps.md"):
            for name in names:
                self.assertIn(f"| `{name}` |", (root / "docs" / page).read_text())
