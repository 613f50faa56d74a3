"""The Python package as pip installs it, and the examples of failover."""

import re
import shutil
from pathlib import Path

from harness import BUILD, ProgramTest

ROOT = Path(__file__).resolve().parents[2]
PYTHON = "/usr/bin/python3"  # Debian's, which has its pip and pytest.


class Python(ProgramTest):
    def setUp(self):
        super().setUp()
        self.host = self.testbed.host()
        self.work = self.testbed.work
        shutil.copytree(ROOT / "examples/failover", self.work / "failover")

    def test_the_package_installs_and_passes_its_tests_and_examples(self):
        shutil.copytree(ROOT / "python", self.work / "original",
                        ignore=shutil.ignore_patterns("build", "*.egg-info", "__pycache__"))
        shutil.copy(ROOT / "tests/python/test_package.py", self.work)
        shutil.copy(BUILD / "examples/bugs/send_buffer_changed", self.work)
        sample = re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)[1]
        (self.work / "test_manual.py").write_text(sample)

        # pip builds inside the tree, so that must be the user's own.
        self.host.run("sh -c 'mkdir source && cp -r original source/python'")
        self.host.run(f"{PYTHON} -m pip install --quiet --no-build-isolation --no-index "
                      "--no-cache-dir --no-compile --target site source/python")
        self.assertTrue((self.work / "site/softhca/py.typed").exists())
        version = self.host.run("softhca --version").stdout.split()[1]
        self.assertTrue((self.work / f"site/softhca-{version}.dist-info").exists())

        self.host.run(f"{PYTHON} -m pytest -q --strict-markers -W error --basetemp=temporary "
                      "test_package.py test_manual.py failover",
                      {"PYTHONPATH": str(self.work / "site")})

    def test_the_failover_example_in_shell(self):
        process = self.host.run("softhca cluster --hosts 2 --rails 2 -- failover/failover.sh")
        self.assertIn("all 8 MiB arrived", process.stdout)
        self.assertNotIn("rejected", process.stderr)
