"""The verbs provider of libfabric."""

from harness import ProgramTest, Place

CONTROL_PORT = 47592


class Libfabric(ProgramTest):
    def check_pingpong(self, options, size):
        place = Place(*self.testbed.pair(mtu=1500))
        # -c checks the data. The default GID is link-local, and unusable while the link is new.
        command = f"env FI_VERBS_GID_IDX=1 fi_pingpong {options} -c -I 20 -S {size}"
        for process in place.run_pair(command, command + " {server}", CONTROL_PORT):
            self.assertRegex(process.stdout, r"\n\S+\s+20\s+=20\s")

    def test_msg(self):
        self.check_pingpong("-p verbs -e msg", 100_000)

    def test_dgram(self):
        self.check_pingpong("-p verbs -e dgram", 900)

    def test_rxm(self):
        self.check_pingpong("-p 'verbs;ofi_rxm' -e rdm", 1_000_000)
