"""The installed RTRS library, as another project uses it."""

import subprocess
from pathlib import Path

from harness import BUILD, ProgramTest

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/rtrs"


class Package(ProgramTest):
    def test_the_example_builds_against_an_installation_and_runs(self):
        prefix, tree = self.testbed.work / "prefix", self.testbed.work / "example"
        for arguments in (["--install", BUILD, "--prefix", prefix],
                          ["-G", "Ninja", "-S", EXAMPLE, "-B", tree,
                           f"-DCMAKE_PREFIX_PATH={prefix}"],
                          ["--build", tree]):
            subprocess.run(["cmake", *arguments], check=True, stdout=subprocess.DEVNULL)
        self.assertEqual(self.testbed.host().run("softhca run -- example/shout").stdout, "HELLO\n")
