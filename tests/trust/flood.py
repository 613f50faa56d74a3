"""Sends bad packets to the RoCE port of the network namespace that test_intruders.py has made.

Usage: flood.py SEED COUNT KIND BLOCK...
       flood.py listen    Listens on rdma_cm, and never looks at a request.
"""

import ctypes
import random
import signal
import socket
import struct
import sys
import zlib

ROCE_PORT = 4791
LISTENER_PORT = 7999
TARGET = socket.inet_aton("127.0.0.1")
# The test routes these to the loopback interface, so they pass for other hosts.
SOURCES = [f"198.51.100.{host}" for host in range(1, 201)]


def with_checksum(packet, source):
    size = 8 + len(packet) + 4
    ip = struct.pack(">BBHHHBBH4s4s", 0x45, 255, 20 + size, 0, 0x4000, 255, 17, 0xFFFF,
                     socket.inet_aton(source[0]), TARGET)
    udp = struct.pack(">HHHH", source[1], ROCE_PORT, size, 0xFFFF)
    covered = b"\xff" * 8 + ip + udp + packet[:4] + b"\xff" + packet[5:]
    return packet + struct.pack("<I", zlib.crc32(covered))


def base_header(opcode, qp):
    return struct.pack(">BBHII", opcode, 0, 0xFFFF, qp, 0)


def connection_request(serial, source):
    here, there = socket.inet_aton(source), TARGET
    mapped = bytes(10) + b"\xff\xff"
    request = struct.pack(">I4xQQ8xI", serial, 0x0106_0000 + LISTENER_PORT, serial, serial << 8)
    request += struct.pack(">7xB3xBHBB4x", 0xA0, 0xA7, 0xFFFF, 0x37, 0xF0)
    request += mapped + here + mapped + there + bytes(8 + 44)
    request += struct.pack(">BBH12x4s12x4s56x", 0, 0x40, 1, here, there)
    return (base_header(0x64, 1) + struct.pack(">II", 0x8001_0000, 1)
            + struct.pack(">BBBB4xQH6x", 1, 7, 2, 3, serial, 0x10) + request)


def make_packet(kind, chance, blocks, source):
    # The test's processes have no QP with so high an index.
    absent_qp = chance.choice(blocks) << 14 | chance.randrange(8) << 11 | 0x7F0
    if kind == "noise":
        start = base_header(chance.randrange(256), chance.choice([1, absent_qp]))
        return start + chance.randbytes(chance.randrange(1200))
    if kind == "misdirected":
        # A block that differs in this bit shares the socket.
        packet = base_header(0x04, chance.choice([1, absent_qp, absent_qp ^ 1 << 23])) + bytes(64)
    elif kind == "questions":
        packet = base_header(0xE0, absent_qp) + struct.pack(">III32x", 0, chance.getrandbits(24), 1)
    else:
        packet = connection_request(chance.getrandbits(24), source[0])
    return with_checksum(packet, source)


def flood(seed, count, kind, *blocks):
    chance = random.Random(seed)
    senders = [socket.socket(type=socket.SOCK_DGRAM) for _ in SOURCES]
    for sender, address in zip(senders, SOURCES):
        sender.bind((address, 0))
    for _ in range(int(count)):
        sender = chance.choice(senders)
        packet = make_packet(kind, chance, [int(block) for block in blocks], sender.getsockname())
        sender.sendto(packet, ("127.0.0.1", ROCE_PORT))


def listen():
    library = ctypes.CDLL("librdmacm.so.1")
    library.rdma_create_event_channel.restype = ctypes.c_void_p
    channel, listener = ctypes.c_void_p(library.rdma_create_event_channel()), ctypes.c_void_p()
    address = struct.pack("=H", socket.AF_INET) + struct.pack(">H12x", LISTENER_PORT)
    assert library.rdma_create_id(channel, ctypes.byref(listener), None, 0x106) == 0
    assert library.rdma_bind_addr(listener, address) == 0
    assert library.rdma_listen(listener, 100) == 0
    signal.pause()


if __name__ == "__main__":
    listen() if sys.argv[1] == "listen" else flood(*sys.argv[1:])
