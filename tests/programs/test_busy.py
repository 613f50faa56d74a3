"""A timeout means a dead path or a dead peer, and never that softhca was busy."""

import shutil

from harness import BUILD, ProgramTest
from testbed.process import finish


class BusyHosts(ProgramTest):
    def run_on_both(self, name):
        shutil.copy(BUILD / "tests/bin/busy_hosts", self.testbed.work)
        target_host, requester_host = self.testbed.pair(mtu=9000)
        command = f"softhca run -- ./busy_hosts --gtest_filter=BusyHosts.{name}"
        requester = requester_host.start(command)
        finish(target_host.start(command, {"IS_TARGET": "1"}), requester)
        self.assertIn("[  PASSED  ] 1 test", requester.stdout)

    def test_a_paused_target(self):
        self.run_on_both("APausedTargetIsWaitedFor")

    def test_a_paused_requester(self):
        self.run_on_both("AnAcknowledgementThatLiesUnreadIsInTime")

    def test_an_overflow(self):
        self.run_on_both("WhatOverflowsTheTargetsSocketCostsNoRetry")

    def test_many_queue_pairs(self):
        self.run_on_both("QueuePairsOfSeveralBlocksAllOutlastAPause")

    def test_a_death_during_a_pause(self):
        self.run_on_both("ATargetThatDiesWhilePausedTimesOut")

    def test_a_silent_queue_pair_among_busy_ones(self):
        self.run_on_both("TrafficOfOtherQueuePairsHidesNoSilentOne")
