"""perftest's benchmarks. They must finish with sound figures; how fast is for bench/ to say."""

import math

from harness import ProgramTest, in_every_place
from testbed import perftest

ALL_SIZES = [1 << power for power in range(1, 24)]
ATOMIC_SIZE = [8]
CLOCK_COMPLAINTS = "Conflicting CPU frequency|Correlation coefficient|Warning: measured timestamp"
HASTY_CLOCK = {"LD_PRELOAD": "../lib/libhasty_clock.so"}


@in_every_place
class Perftest(ProgramTest):
    def test_write_lat(self, place):
        self.check_latency(place, "ib_write_lat -a", 10, ALL_SIZES)

    def test_read_lat(self, place):
        self.check_latency(place, "ib_read_lat -a", 10, ALL_SIZES)

    def test_send_lat(self, place):
        self.check_latency(place, "ib_send_lat -a", 10, ALL_SIZES)

    def test_atomic_lat(self, place):
        self.check_latency(place, "ib_atomic_lat", 200, ATOMIC_SIZE)

    def test_write_bw(self, place):
        self.check_bandwidth(place, "ib_write_bw -a", 20, ALL_SIZES)

    def test_read_bw(self, place):
        self.check_bandwidth(place, "ib_read_bw -a", 20, ALL_SIZES)

    def test_send_bw(self, place):
        self.check_bandwidth(place, "ib_send_bw -a", 20, ALL_SIZES)

    def test_atomic_bw(self, place):
        self.check_bandwidth(place, "ib_atomic_bw", 1000, ATOMIC_SIZE)

    def test_the_default_part_gets_the_full_mtu_and_inline_data(self, place):
        command = "ib_write_lat -F -n 10"
        _, client = place.run_pair(command, command + " {server}", perftest.PORT,
                                   noise=CLOCK_COMPLAINTS, environment=HASTY_CLOCK)
        self.assertRegex(client.stdout, rf"Mtu +: {place.active_mtu}\[B\]")
        self.assertRegex(client.stdout, r"Max inline data +: [1-9]")

    def check_latency(self, place, program, iterations, sizes):
        for row in self.timed_rows(place, program, iterations, sizes, perftest.latencies):
            self.assertTrue(0 <= row.least_us <= row.median_us <= row.greatest_us < math.inf, row)
            self.assertGreater(row.greatest_us, 0, row)

    def check_bandwidth(self, place, program, iterations, sizes):
        for row in self.timed_rows(place, program, iterations, sizes, perftest.bandwidths):
            self.assertTrue(0 < row.messages_per_second < math.inf, row)

    def timed_rows(self, place, program, iterations, sizes, parse):
        """Checks that every size was run in full, and returns the rows whose times are valid."""
        command = f"{program} -F -n {iterations}"
        _, client = place.run_pair(command, command + " {server}", perftest.PORT,
                                   noise=CLOCK_COMPLAINTS, environment=HASTY_CLOCK)
        rows = parse(client.stdout)
        self.assertEqual([(row.size, row.iterations) for row in rows],
                         [(size, iterations) for size in sizes], client.describe())
        return [] if perftest.lost_its_clock(client.stderr) else rows
