"""Which user is at the other end of a connection on loopback. The kernel knows, and says so."""

import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

import psutil

Address = tuple[str, int]
ESTABLISHED = "01"
ROOT = 0


def is_owner(client: Address, server: Address) -> bool:
    """Return whether this process's user made a loopback connection, or root did.

    Root is let in because nothing could keep it out.
    """
    user = _user_on_linux(client, server) if sys.platform == "linux" else _user(client, server)
    return user in (os.geteuid(), ROOT)


def _user_on_linux(client: Address, server: Address) -> int | None:
    """Return the id of the user at the client's end of a connection, from /proc/net, if listed."""
    # An IPv6 socket that connects to an IPv4 address is listed in the second table.
    tables = {"tcp": bytes(0), "tcp6": bytes(10) + b"\xff\xff"}
    for name, prefix in tables.items():
        wanted = [_as_listed(client, prefix), _as_listed(server, prefix), ESTABLISHED]
        with suppress(FileNotFoundError), Path("/proc/net", name).open() as table:
            for fields in map(str.split, table):
                # Columns 1 to 3 are the two ends and the state, 7 is the user and 9 the inode.
                # A socket that its process has closed has no inode, and may be listed as root's.
                if fields[1:4] == wanted and fields[9] != "0":
                    return int(fields[7])
    return None


def _as_listed(address: Address, prefix: bytes) -> str:
    """Return an address as /proc/net/tcp writes it: 32-bit words in the machine's byte order."""
    host, port = address
    words = memoryview(prefix + socket.inet_aton(host)).cast("I")
    return "".join(f"{word:08X}" for word in words) + f":{port:04X}"


def _user(client: Address, server: Address) -> int | None:
    """Return this user's id if one of their processes made the connection, or else None.

    This is for systems without /proc, such as macOS.
    """
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.uids().effective == os.geteuid():
                connections = process.net_connections("tcp4")
                ends = [(connection.laddr, connection.raddr) for connection in connections]
                if (client, server) in ends:
                    return os.geteuid()
    return None
