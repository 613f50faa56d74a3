"""Regions keep their pages under other allocators and older kernels, as an ordinary user."""

from crowd import install
from harness import ProgramTest

# Each is told to give pages back at once, so that the tests see it happen.
ALLOCATORS = {
    "libjemalloc.so.2": {"MALLOC_CONF": "dirty_decay_ms:0,muzzy_decay_ms:0"},
    "libtcmalloc_minimal.so.4": {"TCMALLOC_AGGRESSIVE_DECOMMIT": "1"},
}
# The testbed's user may lock no memory.
NEEDS_LOCKING = "*/MunmapOfLocked"


class Pinning(ProgramTest):
    def run_tests(self, launcher, left_out, environment=None):
        program = install(self.testbed, "pinning_tests")
        tests = self.testbed.host().run(
            f"{launcher} {program} --gtest_brief=1 '--gtest_filter=-{NEEDS_LOCKING}:{left_out}'",
            environment)
        self.assertRegex(tests.stdout, r"PASSED +\] [1-9]\d+ tests")
        self.assertEqual(tests.stderr, "")

    def test_under_other_allocators(self):
        for library, settings in ALLOCATORS.items():
            with self.subTest(library):
                # UCX will not hook what tcmalloc has overridden.
                self.run_tests("softhca run --", "GlibcHeap.*:UcxHooks.*",
                               {"LD_PRELOAD": library, **settings})

    def test_when_ucx_has_patched_the_c_library_first(self):
        # UCX's own mremap() loses the destination.
        self.run_tests("softhca run --", "*/MremapOver:*.FollowsPagesThatMove",
                       {"LD_PRELOAD": "libucs.so.0"})

    def test_on_a_kernel_that_can_neither_move_pages_nor_be_asked_about_them(self):
        older = install(self.testbed, "older_kernel")
        self.run_tests(f"{older} dontunmap,procmap,membarrier softhca run --", "")
