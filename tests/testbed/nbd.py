"""A client of the NBD protocol that sends exactly what a test asks for."""

import os
import socket
import struct
from pathlib import Path

from testbed.process import PATIENCE

FUA, NO_HOLE = 1, 2
READ, WRITE, FLUSH, TRIM, ZERO = 0, 1, 3, 4, 6


class Client:
    """A request that fails raises an OSError with the server's errno."""

    def __init__(self, path: Path):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(PATIENCE)
        self._socket.connect(str(path))
        self._input = self._socket.makefile("rb")
        assert self._input.read(18).startswith(b"NBDMAGICIHAVEOPT")
        # The fixed new style without padding, and the export with the empty name.
        self._socket.sendall(struct.pack(">I8sII", 3, b"IHAVEOPT", 1, 0))
        self.size, flags = struct.unpack(">QH", self._input.read(10))
        self.is_read_only = bool(flags & 2)

    def close(self) -> None:
        self._input.close()
        self._socket.close()

    def send(self, command: int, offset: int, length: int, flags: int = 0,
             data: bytes = b"") -> None:
        header = struct.pack(">IHHQQI", 0x25609513, flags, command, 0, offset, length)
        self._socket.sendall(header + data)

    def take_reply(self) -> None:
        _magic, error, _cookie = struct.unpack(">IIQ", self._input.read(16))
        if error:
            raise OSError(error, os.strerror(error))

    def call(self, command: int, offset: int = 0, length: int = 0, flags: int = 0,
             data: bytes = b"") -> None:
        self.send(command, offset, length, flags, data)
        self.take_reply()

    def read(self, offset: int, length: int) -> bytes:
        self.call(READ, offset, length)
        return self._input.read(length)

    def write(self, offset: int, data: bytes, flags: int = 0) -> None:
        self.call(WRITE, offset, len(data), flags, data)
