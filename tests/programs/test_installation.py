"""An installation, as people and other projects use it."""

import gzip
import os
import re
import shlex
import subprocess

from harness import BUILD, ProgramTest


def output_of(*command, **variables):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True,
                          env={**os.environ, **variables}).stdout


class Installation(ProgramTest):
    def setUp(self):
        super().setUp()
        self.work = self.testbed.work
        output_of("cmake", "--install", BUILD, "--prefix", self.work / "elsewhere")
        self.prefix = (self.work / "elsewhere").rename(self.work / "prefix")
        self.launcher = self.prefix / "bin/softhca"
        self.examples = self.prefix / "share/doc/softhca/examples"

    def build_example(self, name, *options):
        output_of("cmake", "-G", "Ninja", "-S", self.examples / name, "-B", self.work / name,
                  f"-DCMAKE_PREFIX_PATH={self.prefix}")
        output_of("cmake", "--build", self.work / name, *options)

    def pkg_config(self, *arguments):
        folder = next(self.prefix.rglob("pkgconfig"))
        return shlex.split(output_of("pkg-config", *arguments, PKG_CONFIG_PATH=str(folder)))

    def test_the_rtrs_example_builds_and_runs(self):
        self.build_example("rtrs")
        self.assertEqual(self.testbed.host().run("softhca run -- rtrs/shout").stdout, "HELLO\n")
        # The same object file, to spare a second compilation.
        output_of("c++", next((self.work / "rtrs").rglob("shout.cpp.o")), "-o", self.work / "shout",
                  *self.pkg_config("--libs", "softhca-rtrs"))

    def test_the_bugs_build_by_themselves(self):
        self.build_example("bugs", "--target", "stale_key-fixed")
        self.testbed.host().run("softhca run --check -- bugs/stale_key-fixed")

    def test_a_failover_test_needs_no_source_tree(self):
        self.assertTrue((self.examples / "failover/failover.sh").stat().st_mode & 0o001)
        package = output_of("python3", "-c", "import softhca; print(softhca.__file__)",
                            PYTHONPATH=str(self.prefix / "share/softhca/python"))
        self.assertTrue(package.startswith(str(self.prefix)), package)

    def test_the_links_of_the_guides_stay_within_the_installation(self):
        for page in (self.prefix / "share/doc/softhca").rglob("*.md"):
            for path in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
                self.assertTrue((page.parent / path).exists(), f"{page.name}: {path}")

    def test_the_ctest_example_passes(self):
        self.build_example("ctest")
        (self.work / "ctest").chmod(0o777)
        report = self.testbed.host().run("ctest --test-dir ctest --output-on-failure").stdout
        self.assertIn("0 tests failed out of 3", report)

    def test_pkg_config_finds_the_header_and_the_launcher(self):
        (self.work / "query.c").write_text(
            "#include <softhcadv.h>\n"
            "int main(void) {\n"
            "  struct softhcadv_device_attr offer;\n"
            "  return softhcadv_query_device(ibv_open_device(*ibv_get_device_list(0)), &offer);\n"
            "}\n")
        output_of("cc", self.work / "query.c", "-o", self.work / "query",
                  *self.pkg_config("--cflags", "--libs", "softhca"))
        self.testbed.host().run([*self.pkg_config("--variable=launcher", "softhca"), "run",
                                 "./query"])

    def test_each_command_has_a_man_page_with_its_options(self):
        commands = re.findall(r"^  ([a-z]+)  ", output_of(self.launcher, "--help"), re.M)
        pages = {path.name: gzip.decompress(path.read_bytes()).decode().replace("\\-", "-")
                 for path in (self.prefix / "share/man/man1").iterdir()}
        self.assertEqual(set(pages), {"softhca.1.gz", *(f"softhca-{c}.1.gz" for c in commands)})
        for command in commands:
            self.assertIn(f"softhca-{command} (1)", pages["softhca.1.gz"])
            for option in re.findall(r"^  (--[a-z-]+)", output_of(self.launcher, command, "-h"),
                                     re.M):
                self.assertIn(f"\\fB{option}\\fI", pages[f"softhca-{command}.1.gz"])
        self.assertIn("\\fB66", pages["softhca-run.1.gz"])
        self.assertIn("device-removal", pages["softhca-fault.1.gz"])

    def test_bash_completes_commands_options_and_values(self):
        script = ('source "$1"; COMP_WORDS=("${@:2}"); COMP_CWORD=$(($# - 2))\n'
                  'compopt() { echo files; }; _command_offset() { echo "program $1"; }\n'
                  '_softhca "$2"; echo "${COMPREPLY[@]}"')
        for line, wanted in {"s": "stat sweep sim", "fault ": "add remove wait list clear",
                             "ma": "", "run --host": "--hostile --hostile-except",
                             "run --check --link ": "auto local udp", "run --pcap ": "files",
                             "run --link =": "auto local udp", "run --link = u": "udp",
                             "run --firmware con": "connectx", "run --firmware ./": "files",
                             "run --mtu 512 -- ibv": "program 5", "sweep ./t --": "program 2",
                             "run --fault d": "drop duplicate delay device-removal",
                             "fault add qp": "qp-error", "run --netdev lo": "lo",
                             "run --hostile-except bu": "bursts", "firmware show mi": "minimal",
                             "sim fat": "fat-tree", "sim ./": "files",
                             "cluster --ra": "--rails --rate", "cluster lab": "files",
                             "cluster lab.toml -- mpi": "program 4", "on host1 ibv": "program 3",
                             "block map --pa": "--path"}.items():
            answer = output_of("bash", "-c", script, "bash",
                               self.prefix / "share/bash-completion/completions/softhca",
                               "~/bin/softhca", *line.split(" "), HOME=str(self.prefix))
            self.assertEqual(answer.strip(), wanted, line)
