"""Sees from outside which rdma_cm ports have a listener."""

import os
from pathlib import Path

# src/runtime/directory/port_claims.cpp explains the offsets of these locks.
_LISTENING = 3


def listens_on(port: int, pid: int | str = "self") -> bool:
    """Whether a softhca program listens on `port`, in the network namespace of process `pid`."""
    namespace = os.stat(f"/proc/{pid}/ns/net").st_ino
    locks = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
    offsets = [int(lock[-2]) for lock in locks if lock[-3].endswith(f":{namespace}")]
    return any(offset >> 43 & 3 == _LISTENING and offset >> 25 & 0xFFFF == port
               for offset in offsets)
