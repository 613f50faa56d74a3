"""Kills the launchers of `softhca cluster`, and looks for what they leave behind."""

import os
import random
import signal
import subprocess
import time
import uuid
from pathlib import Path

from testbed.network import Host
from testbed.process import PATIENCE, processes_with

# Keeps the testbed's directory, which is the current one, and empties the temporary directories.
_OWN_FILES = """mount -t tmpfs none /tmp && mount -t tmpfs none /dev/shm && mkdir -p "$PWD" &&
mount --no-canonicalize --bind . "$PWD" && echo ready && exec cat"""

# It leaves a daemon and shared memory, reads the devices in both ways, and keeps a rail busy.
_WORK = """setsid sleep 600 &
: > /dev/shm/left
ls /sys/class/infiniband/softhca0/
env -u LD_PRELOAD cat /sys/class/infiniband/softhca0/ports/1/state
while :; do
  softhca on host1 ibv_rc_pingpong -g 1 -n 20 -e &
  until ibv_rc_pingpong -g 1 -n 20 -e host1; do sleep 0.01; done
  wait $!
  echo round
done"""


def _traces(host: Host, holder: int) -> set[str]:
    """Files, mounts, System V objects and interfaces."""
    listings = "find /tmp /dev/shm; tail -qn +2 /proc/sysvipc/*; ls /proc/net/dev_snmp6"
    lines = subprocess.check_output([*host.enter, "sh", "-c", listings], text=True).splitlines()
    return {*lines, *Path(f"/proc/{holder}/mountinfo").read_text().splitlines()}


def _kill_one(host: Host, mark: str, seconds: float | None) -> float:
    """With no `seconds`, it waits for a round of the work. Returns how long the cluster lived."""
    start = time.monotonic()
    launcher = host.start(["softhca", "cluster", "--rails", "2", "--", "sh", "-c", _WORK],
                          {"MARK": mark})
    if seconds is None:
        launcher.wait_until(lambda: "round" in launcher.stdout, "a round of traffic")
    else:
        time.sleep(seconds)
    lived = time.monotonic() - start
    # Only the launcher: stop() would kill its whole group.
    os.kill(launcher.pid, signal.SIGKILL)
    launcher.wait_until(lambda: launcher.status is not None, "its end")
    return lived


def leftovers_of_killed_clusters(host: Host, work: Path, count: int, seed: int) -> list[str]:
    """Most moments fall early, while the cluster is being built. `host` is of no use afterwards."""
    mark = uuid.uuid4().hex
    dice = random.Random(seed)
    with subprocess.Popen(["unshare", "--mount", "--ipc", "sh", "-c", _OWN_FILES], cwd=work.parent,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if holder.stdout is None or not holder.stdout.readline():
            raise RuntimeError("cannot make temporary directories of our own")
        host.enter += [f"--target={holder.pid}", "--mount", "--ipc", "env", f"--chdir={work}"]
        before = _traces(host, holder.pid)
        first_round = _kill_one(host, mark, None)
        for _ in range(count - 1):
            _kill_one(host, mark, 1.5 * first_round * dice.random() ** 2)

        deadline = time.monotonic() + PATIENCE
        while processes_with(mark) and time.monotonic() < deadline:
            time.sleep(0.01)
        left = [f"process {pid}: {command!r}" for pid, command in processes_with(mark).items()]
        return left + sorted(_traces(host, holder.pid) - before)
