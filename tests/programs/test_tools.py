"""Programs under sanitizers, Valgrind and gdb get reports of their own bugs, and no others."""

import shutil
import subprocess
import unittest
from pathlib import Path

from crowd import install
from harness import ProgramTest, assert_silent
from testbed.process import ProgramFailed

VALGRIND = "valgrind -q --fair-sched=yes --leak-check=full --error-exitcode=9"


class Tools(ProgramTest):
    def launch(self, program, arguments="", tool="", options="--link udp"):
        command = f"{tool} {install(self.testbed, program)} {arguments}"
        return self.testbed.host().run(f"softhca run {options} -- {command}")

    def assert_clean(self, program, tool=""):
        for link in ("auto", "udp"):
            process = self.launch(program, tool=tool, options=f"--link {link}")
            self.assertIn("finished", process.stdout)
            # A slow thread keeps its peer waiting for a receive.
            assert_silent(process, noise="softhca.* is waiting|  (request|cause|try)")

    def test_address_sanitizer(self):
        self.assert_clean("two_threads_address")
        with self.assertRaisesRegex(ProgramFailed, "Heap left redzone"):
            self.launch("two_threads_address", "overflow")

    def test_thread_sanitizer(self):
        self.assert_clean("two_threads_thread")
        with self.assertRaisesRegex(ProgramFailed, "global 'raced_for'"):
            self.launch("two_threads_thread", "race")

    @unittest.skipUnless(shutil.which("clang-19"), "there is no clang-19")
    def test_the_thread_sanitizer_of_clang_which_is_linked_into_the_program(self):
        program = self.testbed.work / "two_ids"
        source = Path(__file__).parent / "../trust/two_ids.c"
        subprocess.run(["clang-19", "-fsanitize=thread", source, "-lrdmacm", "-o", program],
                       check=True)
        assert_silent(self.testbed.host().run(f"softhca run -- {program}"))

    def test_the_checker_says_nothing_of_what_librdmacm_probes(self):
        assert_silent(self.launch("two_ids", options="--check"))

    def test_valgrind_with_the_checker_a_capture_and_a_child(self):
        process = self.launch("two_threads", "fork", VALGRIND, "--check --pcap a.pcap")
        self.assertNotIn("==", process.stderr)

    def test_valgrind(self):
        self.assert_clean("two_threads", VALGRIND)
        with self.assertRaisesRegex(ProgramFailed, "Invalid write of size 1"):
            self.launch("two_threads", "overflow", VALGRIND)

    def test_gdb(self):
        process = self.launch("two_threads", tool="gdb -q -batch -readnever -ex run --args")
        self.assertRegex(process.stdout, r"(?s)finished.*exited normally")
        self.assertNotIn("received signal", process.stdout)

    def test_the_process_ends_with_its_last_thread_when_main_has_left(self):
        for options in ("", "--check --hostile"):
            process = self.launch("two_threads", "main-leaves", options=options)
            self.assertEqual(process.stdout, "finished\n")
