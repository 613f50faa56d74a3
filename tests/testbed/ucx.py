"""Starts ucx_perftest alike, however it was built."""

import shlex
import shutil
from pathlib import Path

PORT = 13337


def perftest(program: Path | str = "ucx_perftest") -> str:
    """The command for a server or a client that meet over a socket.

    With no terminal, a build with MPI takes itself for a rank. Only such a build has the option
    that stops this.
    """
    has_mpi = b"MPI_Init" in Path(shutil.which(program) or program).read_bytes()
    return shlex.quote(str(program)) + (" -P 0" if has_mpi else "")
