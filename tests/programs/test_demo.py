"""softhca demo."""

import re

from harness import ProgramTest, assert_silent


class Demo(ProgramTest):
    def test_the_table_has_each_figure_for_both_links(self):
        demo = self.testbed.host().run("softhca demo")
        assert_silent(demo)
        rows = re.findall(r"(?m) ib_\w+ .* \d+\.\d\d (\S+) +\d+\.\d\d (\S+)$", demo.stdout)
        units = 4 * ["us"] + ["M/s"] + 3 * ["GB/s"]
        self.assertEqual(rows, [(unit, unit) for unit in units], demo.stdout)
