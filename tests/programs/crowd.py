"""Eight processes that all talk to each other. tests/trust/crowd_member.cpp is one of them."""

import mmap
import os
import shutil
import signal
import time
from pathlib import Path

from harness import BUILD
from testbed.process import PATIENCE, ProgramFailed

MEMBERS = range(8)


def install(testbed, name):
    """Puts a program of the tests where the testbed's user can run it."""
    return shutil.copy(BUILD / "tests/bin" / name, testbed.work)


def resident_kib(process):
    """Private memory alone, since rings come and go with the shards that connections land in."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0])


class Crowd:
    """Half of the members send through rings, and half through UDP."""

    def __init__(self, testbed, milliseconds_per_round, wrapper=""):
        self._wrapper = wrapper
        self.host = testbed.host()
        self.members = {}
        self._program = install(testbed, "crowd_member")
        self._period = milliseconds_per_round
        self._board_file = testbed.work / "board"
        self._board_file.write_bytes(bytes(8 * (len(MEMBERS) + len(MEMBERS) ** 2)))
        self._board_file.chmod(0o666)
        with self._board_file.open("r+b") as file:
            self._board = memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")
        self.temporary = testbed.work / "tmp"
        self.temporary.mkdir()
        self.temporary.chmod(0o777)
        for index in MEMBERS:
            self.start(index)

    def start(self, index):
        link = "udp" if index % 2 else "auto"
        self.members[index] = self.host.start(
            f"{self._wrapper} softhca run --link {link} -- {self._program} {self._board_file} "
            f"{index} {self._period}", {"TMPDIR": str(self.temporary)})

    def kill(self, index):
        self.check()
        member = self.members.pop(index)
        # One that is just starting may announce itself at any moment, unless it is stopped.
        if self._board[index] % 2 == 0:
            os.kill(member.pid, signal.SIGSTOP)
            os.waitid(os.P_PID, member.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        self._board[index] += self._board[index] % 2
        member.close()

    def check(self):
        failed = [member for member in self.members.values() if member.status is not None]
        if failed:
            raise ProgramFailed("A member failed.", *failed)

    def rounds(self, among=MEMBERS):
        return {(client, server): self._board[len(MEMBERS) * (1 + client) + server]
                for client in among for server in among}

    def expect_progress(self, among=MEMBERS):
        """Every pair must finish a round that it began after this call."""
        before = self.rounds(among)
        deadline = time.monotonic() + PATIENCE
        while stuck := [pair for pair, now in self.rounds(among).items() if now < before[pair] + 2]:
            self.check()
            if time.monotonic() > deadline:
                raise ProgramFailed(f"No progress from and to {stuck}.", *self.members.values())
            time.sleep(0.005)

    def descriptors(self):
        return sum(len(os.listdir(f"/proc/{member.pid}/fd")) for member in self.members.values())

    def sockets(self):
        """Those of the whole host."""
        tables = [Path(f"/proc/{self.host.pid}/net/{name}") for name in ("unix", "udp", "udp6")]
        return [row for table in tables if table.exists()
                for row in table.read_text().splitlines()[1:]]
