"""A program that runs in the background while its output is collected."""

import contextlib
import os
import select
import shlex
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import IO, Callable, Mapping, Sequence

# In seconds. It is reached only by a hang, however loaded the machine is.
PATIENCE = 120.0


class ProgramFailed(AssertionError):
    """Carries the command and the output of each program that was involved."""

    def __init__(self, reason: str, *processes: "Process"):
        super().__init__("\n".join([reason, *(process.describe() for process in processes)]))


def _contents(file: IO[bytes]) -> str:
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")


def processes_with(mark: str) -> dict[int, str]:
    """The command lines, by pid, of the processes whose environment contains `mark`."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        # It may have ended, or be another user's.
        with contextlib.suppress(OSError):
            if mark.encode() in (process / "environ").read_bytes():
                found[int(process.name)] = (process / "cmdline").read_text(errors="replace")
    return found


class Process:
    def __init__(self, wrapper: Sequence[str], command: Sequence[str],
                 environment: Mapping[str, str], directory: Path):
        """`wrapper` goes before `command`, and is left out of messages."""
        self.command = list(command)
        self.processor_seconds = 0.0
        self._stdout = tempfile.TemporaryFile("a+b")
        self._stderr = tempfile.TemporaryFile("a+b")
        self._popen = subprocess.Popen(
            [*wrapper, *command], env=environment, cwd=directory, start_new_session=True,
            stdin=subprocess.DEVNULL, stdout=self._stdout, stderr=self._stderr)
        self.pid = self._popen.pid

    @property
    def stdout(self) -> str:
        return _contents(self._stdout)

    @property
    def stderr(self) -> str:
        return _contents(self._stderr)

    @property
    def status(self) -> int | None:
        """The exit status, minus the signal's number if one ended it, or None while it runs."""
        if self._popen.returncode is None:
            self._reap(os.WNOHANG)
        return self._popen.returncode

    def _reap(self, options: int) -> None:
        pid, status, usage = os.wait4(self.pid, options)
        if pid != 0:
            self._popen.returncode = os.waitstatus_to_exitcode(status)
            self.processor_seconds = usage.ru_utime + usage.ru_stime

    def wait_until(self, condition: Callable[[], bool], what: str) -> None:
        """Waits for something that this process should bring about while it runs."""
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if (self.status is not None and not condition()) or time.monotonic() > deadline:
                raise ProgramFailed(f"Waited in vain for {what}.", self)
            time.sleep(0.01)

    def stop(self) -> None:
        """Kills it and its children, if it still runs."""
        if self.status is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._reap(0)

    def close(self) -> None:
        self.stop()
        self._stdout.close()
        self._stderr.close()

    def describe(self) -> str:
        state = "still running" if self.status is None else f"status {self.status}"
        lines = self.stdout.splitlines()[-40:] + self.stderr.splitlines()[-40:]
        return "\n    ".join([f"$ {shlex.join(self.command)}  ({state})", *lines])


def finish(*processes: Process, timeout: float = PATIENCE) -> None:
    """Waits until all have exited with status 0. It sleeps, so as not to disturb a benchmark."""
    deadline = time.monotonic() + timeout
    while True:
        statuses = [process.status for process in processes]
        if any(statuses):
            raise ProgramFailed("A program failed.", *processes)
        running = [process for process, status in zip(processes, statuses) if status is None]
        if not running:
            return
        exits = [os.pidfd_open(process.pid) for process in running]
        exited, _, _ = select.select(exits, [], [], max(0.0, deadline - time.monotonic()))
        for descriptor in exits:
            os.close(descriptor)
        if not exited:
            raise ProgramFailed(f"Not finished after {timeout:.0f} s.", *processes)
