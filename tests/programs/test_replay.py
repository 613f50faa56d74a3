"""Failures that a sweep finds come back on demand: seeds, shrinking and --replay."""

import re

from test_bugs import EXPOSED, BugTest

LATE_READ = """version = 1

[options]
hostile = true

[[choices]]
process = "send_buffer_changed"
source = "late-read"
delay = "10s"
subjects = ["request 1 of QP #1"]
"""


class Shrinking(BugTest):
    def test_each_exposed_bug_shrinks_to_its_behaviour_and_replays(self):
        self.install(*EXPOSED)
        for bug, (behaviour, failure) in EXPOSED.items():
            with self.subTest(bug):
                sweep = self.attempt(f"softhca sweep --seeds 8 -j 8 --save {bug}.saved ./{bug}")
                self.assertRegex(sweep.stdout, r"shrunk: from \d+ choices to [123], with which "
                                               r"(\d+) of \1 runs fail\n")
                saved, = (self.testbed.work / f"{bug}.saved").glob("*.replay")
                self.assertIn(f'source = "{behaviour}"', saved.read_text())
                self.assertIn(failure, saved.with_suffix(".txt").read_text())
                replay = self.attempt(re.search("replay: (.*)", sweep.stdout)[1])
                self.assertIn(failure, replay.stderr)

    def test_the_choices_are_said_in_words_and_the_failure_needs_them(self):
        self.install("send_buffer_changed")
        sweep = self.attempt("softhca sweep --seeds 4 ./send_buffer_changed")
        self.assertRegex(sweep.stdout, r"recurs: in [1-5] of 5 runs with seed \d, and in 0 of 5 ")
        self.assertIn("\n    request 1 of QP #1 was read late\n  try: ", sweep.stdout)

    def test_the_choices_of_a_fault_rule_shrink_too(self):
        self.install("single_poll-fixed")
        sweep = self.attempt("softhca sweep --seeds 1 --fault complete=GENERAL_ERR,chance=90% "
                             "--save saved ./single_poll-fixed")
        self.assertRegex(sweep.stdout, r"to 1, with which (\d+) of \1 runs fail\n    request \d "
                                       r"of QP #1 was hit by 'complete=GENERAL_ERR,chance=90%'\n")
        replay = self.attempt(re.search("replay: (.*)", sweep.stdout)[1])
        self.assertIn("GENERAL_ERR", replay.stderr)
        self.assertNotIn("--seed", replay.stderr)

    def test_a_failure_that_needs_no_choice_is_shrunk_to_none(self):
        self.install("unknown_key")
        sweep = self.attempt("softhca sweep --seeds 1 ./unknown_key")
        self.assertIn("and in 5 of 5 without any", sweep.stdout)
        self.assertRegex(sweep.stdout, r"shrunk: from \d+ choices to none")


class Seeds(BugTest):
    def numbers_with(self, options):
        run = self.attempt(f"softhca run {options} -- ./stale_key")
        return re.search(r"QP (0x\w+).* lkey (0x\w+)", run.stderr, re.S).groups()

    def test_a_seed_fixes_keys_and_qp_numbers(self):
        self.install("stale_key")
        first = self.numbers_with("--seed 5")
        self.assertEqual(self.numbers_with("--seed 5"), first)
        for other in "--seed 6", "":
            self.assertNotEqual(self.numbers_with(other)[1], first[1])

    def test_a_process_that_starts_again_within_a_run_gets_other_numbers(self):
        self.install("stale_key")
        run = self.attempt(["softhca", "run", "--hostile", "--seed", "5", "sh", "-c",
                            "./stale_key; ./stale_key"])
        self.assertEqual(len(set(re.findall(r"request: .* lkey (0x\w+)", run.stderr))), 2)

    def test_a_hostile_run_that_fails_says_what_was_done_and_the_cure(self):
        self.install("failed_completion_fields", "failed_completion_fields-fixed")
        run = self.attempt("softhca run --hostile ./failed_completion_fields")
        self.assertEqual(run.status, 1)
        self.assertRegex(run.stderr, "scramble, 4 times, and last: failed completion 4 of CQ #2 "
                                     "had its undefined fields scrambled\n"
                                     "    try: A failed completion defines only")
        passing = self.host.run("softhca run --hostile ./failed_completion_fields-fixed")
        self.assertEqual(passing.stderr, "")


class ReplayFiles(BugTest):
    def replay(self, text, program="send_buffer_changed", options=""):
        self.install(program)
        (self.testbed.work / "file").write_bytes(text.encode())
        return self.attempt(f"softhca run --replay file {options} ./{program}")

    def test_a_file_as_an_editor_saves_it_makes_its_choices(self):
        for text in LATE_READ, "\ufeff" + LATE_READ.replace("\n", "\r\n").replace("true", "True"):
            run = self.replay(text)
            self.assertIn("not true: b.buffer[0] == 'A'", run.stderr)
            self.assertIn("late-read: request 1 of QP #1 was read late", run.stderr)

    def test_no_other_choice_is_made(self):
        for bug in "lkey_as_rkey", "send_queue_overrun", "failed_completion_fields":
            with self.subTest(bug):
                self.assertEqual(self.replay(LATE_READ, bug).status, 0)

    def test_a_choice_that_never_comes_up_is_named(self):
        run = self.replay(LATE_READ.replace("request 1", "request 2"))
        self.assertEqual(run.status, 0)
        self.assertIn("never came up, such as: request 2 of QP #1 was read late", run.stderr)

    def test_a_stale_file_fails_a_run_that_requires_its_faults(self):
        run = self.replay(LATE_READ, "lkey_as_rkey", "--require-faults")
        self.assertEqual(run.status, 67)
        self.assertIn("No process had that name; this run had 'lkey_as_rkey'\n", run.stderr)
        mended = LATE_READ.replace("changed", "changed-fixed").replace("10s", "1ms")
        self.assertEqual(
            self.replay(mended, "send_buffer_changed-fixed", "--require-faults").status, 0)

    def test_the_command_line_overrides_the_file(self):
        self.assertEqual(self.replay(LATE_READ, options="--hostile-except late-read").status, 0)

    def test_a_bad_file_is_refused_with_its_line_and_the_cause(self):
        for old, new, cause in [
            ("version = 1", "version = 2", "file:1: version: '2' is not 1"),
            ("version = 1", "", "version: it is missing"),
            ("hostile = true", 'log = "victim"', "file:4: options.log: 'log' is not "),
            ("hostile = true", "mtu = 3", "file:4: options.mtu: '3'"),
            ("true", "false", "file:8: choices.source: late-read is off"),
            ("late-read", "late_read", "file:8: .*did you mean 'late-read'"),
            ("10s", "soon", "file:9: choices.delay: 'soon'"),
            ('["request 1 of QP #1"]', '"x"', "file:10: choices.subjects: write it as a list"),
            ('delay = "10s"', "", "file:6: choices.delay: this key is required"),
            *(("request 1 of QP #1", subject, f"file:10: .*'{subject}' is not a subject of")
              for subject in ("requets 1 of QP #1", "request 0 of QP #1", "request 1", "CQ #1",
                              "request 01 of QP #1", "request 1 of QP #1 on softhca0")),
            ("[[choices]]", "[[choices]", "file:6: .* is not TOML"),
        ]:
            with self.subTest(new):
                run = self.replay(LATE_READ.replace(old, new))
                self.assertEqual(run.status, 2)
                self.assertRegex(run.stderr, f"--replay: .*{cause}")
        self.assertFalse((self.testbed.work / "victim").exists())

    def test_what_is_no_replay_file_is_refused(self):
        with (self.testbed.work / "huge").open("w") as huge:
            huge.truncate(33 << 20)
        for file, cause in (("absent", "No such file"), ("/dev/zero", "regular file"),
                            ("huge", "the limit is 32 MiB"),
                            ("a.replay b.replay --", "--replay takes one file")):
            run = self.attempt(f"softhca run --replay {file} true")
            self.assertEqual(run.status, 2)
            self.assertIn(cause, run.stderr)
