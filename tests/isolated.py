"""Brings up the loopback of a new network namespace, and calls MODULE FUNCTION ARGUMENTS there."""

import fcntl
import importlib
import socket
import struct
import sys

SET_INTERFACE_FLAGS, UP = 0x8914, 0x1

if __name__ == "__main__":
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH14x", b"lo", UP))
    getattr(importlib.import_module(sys.argv[1]), sys.argv[2])(*sys.argv[3:])
