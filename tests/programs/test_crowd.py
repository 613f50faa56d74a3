"""Processes die and stop at random moments, and the others carry on.

CROWD_KILLS and CROWD_SEED choose a longer or another run. CROWD_SOAK_MINUTES turns the soak on.
"""

import os
import random
import signal
import time
import unittest

from crowd import MEMBERS, Crowd, resident_kib
from harness import ProgramTest
from testbed.process import PATIENCE

KILLS = int(os.environ.get("CROWD_KILLS", 12))
SEED = int(os.environ.get("CROWD_SEED", 1))
SOAK_MINUTES = int(os.environ.get("CROWD_SOAK_MINUTES", 0))


class Crowded(ProgramTest):
    def test_kills_and_stops_harm_nobody_else_and_leave_nothing(self):
        chance = random.Random(SEED)
        crowd = Crowd(self.testbed, milliseconds_per_round=20)
        crowd.expect_progress()
        files = set(crowd.temporary.rglob("*"))

        kills = stops = 0
        victim = 0
        while kills < KILLS:
            # The last victim may be starting up, which is when it holds what others need.
            victim = chance.choice([victim, chance.choice(MEMBERS)])
            others = [index for index in MEMBERS if index != victim]
            time.sleep(chance.uniform(0, 0.04))
            if stopped := chance.random() < 0.5:
                stops += 1
                os.kill(crowd.members[victim].pid, signal.SIGSTOP)
                if chance.random() < 0.3:
                    kills += 1
                    crowd.kill(newcomer := chance.choice(others))
                    crowd.start(newcomer)
                crowd.expect_progress(others)
            if stopped and chance.random() < 0.7:
                os.kill(crowd.members[victim].pid, signal.SIGCONT)
                crowd.expect_progress()
            else:
                kills += 1
                crowd.kill(victim)
                crowd.expect_progress(others)
                crowd.start(victim)

        crowd.expect_progress()
        print(f"{kills} kills, {stops} stops, {sum(crowd.rounds().values())} rounds, "
              f"{crowd.descriptors()} descriptors")
        self.assertLess(crowd.descriptors(), 100 * len(MEMBERS))
        for index in MEMBERS:
            crowd.kill(index)
        deadline = time.monotonic() + PATIENCE
        while crowd.sockets() and time.monotonic() < deadline:
            time.sleep(0.01)
        self.assertEqual(crowd.sockets(), [])
        self.assertEqual(set(crowd.temporary.rglob("*")), files)

    @unittest.skipUnless(SOAK_MINUTES, "set CROWD_SOAK_MINUTES")
    def test_memory_stays_flat(self):
        crowd = Crowd(self.testbed, milliseconds_per_round=300)
        readings = []
        for minute in range(1, SOAK_MINUTES + 1):
            time.sleep(60)
            crowd.expect_progress()
            readings.append(sum(map(resident_kib, crowd.members.values())))
            print(f"minute {minute}: {readings[-1]} KiB, {crowd.descriptors()} descriptors, "
                  f"{sum(crowd.rounds().values())} rounds", flush=True)
        third = len(readings) // 3
        self.assertLess(max(readings[-third:]), 1.05 * max(readings[third:-third]))
