"""Tries every way into the softhca processes of test_intruders.py, and prints those that work.

Usage: visitor.py PID
"""

import os
import socket
import sys
from pathlib import Path


def answers(name):
    """Whether the process sends anything, or keeps the connection, after a request."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        try:
            connection.connect("\0" + name)
            # A block's socket never answers, so there only a hang-up tells of a refusal.
            connection.settimeout(float(os.environ["PATIENCE"]) if "/block/" in name else None)
            if "/control-" in name:
                connection.send(b"add-fault delay=1us")
            return connection.recv(1) != b""
        except TimeoutError:
            return True
        except ConnectionError:
            return False


def shares_the_port(option):
    with socket.socket(type=socket.SOCK_DGRAM) as rival:
        rival.setsockopt(socket.SOL_SOCKET, option, 1)
        try:
            rival.bind(("127.0.0.1", 4791))
            return True
        except OSError:
            return False


def sees_a_ring(process):
    try:
        return "softhca ring" in Path(f"/proc/{process}/maps").read_text()
    except PermissionError:
        return False


def main():
    names = {row.split("@")[1] for row in Path("/proc/net/unix").read_text().splitlines()
             if "@softhca/" in row}
    ways = {kind for kind in ("block", "control", "udp")
            if any(answers(name) for name in names if f"/{kind}" in name)}
    if shares_the_port(socket.SO_REUSEPORT) or shares_the_port(socket.SO_REUSEADDR):
        ways.add("port")
    if sees_a_ring(sys.argv[1]):
        ways.add("rings")
    print(*sorted(ways))


if __name__ == "__main__":
    main()
