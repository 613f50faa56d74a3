"""The vendor-neutral Python tests of rdma-core, from Debian's package."""

import gzip
import re
import unittest
from pathlib import Path

from harness import ProgramTest
from testbed.process import finish

PACKAGED = Path("/usr/share/doc/rdma-core/tests")
VENDORS = re.compile(r"test_(mlx5|efa|cuda)")

# The only tests that may be skipped. docs/compatibility.md gives the same reasons.
MAY_SKIP = {
    "raw packet QPs": r"test_flow\.|test_rss_traffic\.|_raw_qp(_ex)?(_no_attr|_with_attr)?$",
    "dma-buf": r"\.DmaBuf",
    "tag matching": r"test_tag_matching\.",
    "importing a context": r"test_shared_pd\.|test_import_dm$",
    "resizing an SRQ": r"\.test_resize_srq$",
    "a host with no huge pages": r"_huge_",
}

# Prints one line for each test. The package's own runner would load the vendors' tests too.
RUNNER = """
import random, sys, unittest
from args_parser import parser
parser.parse_args()
import tests

class Result(unittest.TextTestResult):
    def startTest(self, test):
        random.seed(test.id())
        super().startTest(test)
    def addSuccess(self, test):
        print("passed", test.id(), flush=True)
    def addSkip(self, test, reason):
        print("skipped", test.id(), flush=True)

suite = unittest.defaultTestLoader.loadTestsFromModule(tests)
sys.exit(not unittest.TextTestRunner(resultclass=Result).run(suite).wasSuccessful())
"""


@unittest.skipUnless(PACKAGED.is_dir(), f"{PACKAGED} is missing; documentation was not installed")
class Pyverbs(ProgramTest):
    def unpack(self):
        folder = self.testbed.work / "tests"
        folder.mkdir()
        for packed in PACKAGED.glob("*.py*"):
            if not VENDORS.match(packed.name):
                text = packed.read_bytes()
                (folder / packed.name.removesuffix(".gz")).write_bytes(
                    gzip.decompress(text) if packed.suffix == ".gz" else text)

    def test_none_fails_and_only_missing_features_are_skipped(self):
        self.unpack()
        host, _ = self.testbed.pair(mtu=1500)
        suite = host.start(["softhca", "run", "--quiet", "--", "/usr/bin/python3", "-c", RUNNER,
                            "--dev", "softhca0", "--gid", "1"], {"PYTHONPATH": ".:tests"})
        finish(suite, timeout=600)

        skipped = re.findall(r"^skipped (\S+)", suite.stdout, re.MULTILINE)
        excused = re.compile("|".join(MAY_SKIP.values()))
        self.assertEqual([name for name in skipped if not excused.search(name)], [])
        passed = len(re.findall("^passed ", suite.stdout, re.MULTILINE))
        print(f"{passed} passed, {len(skipped)} skipped")
        self.assertGreaterEqual(passed, 135)
