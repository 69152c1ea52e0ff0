"""Join two network namespaces by a tunnel that delays each packet, for kernels without netem.

Usage: delay_line.py INTERFACE MILLISECONDS-EACH-WAY PID PID
It makes the interface in the namespace of each process, and runs until it is killed.
"""

import collections
import contextlib
import fcntl
import os
import select
import struct
import subprocess
import sys
import time

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000


def open_end(name: str, pid: str) -> int:
    end = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(end, TUNSETIFF, struct.pack("16sH22x", b"delayed", IFF_TUN | IFF_NO_PI))
    subprocess.run(["ip", "link", "set", "delayed", "netns", pid, "name", name, "mtu", "9000"], check=True)
    return end


def main() -> None:
    name, milliseconds, *pids = sys.argv[1:]
    ends = [open_end(name, pid) for pid in pids]
    line: collections.deque[tuple[float, int, bytes]] = collections.deque()
    while True:
        for end in select.select(ends, [], [], max(line[0][0] - time.monotonic(), 0) if line else None)[0]:
            line.append((time.monotonic() + int(milliseconds) / 1000, sum(ends) - end, os.read(end, 65536)))
        while line and line[0][0] <= time.monotonic():
            with contextlib.suppress(OSError):  # The interface is down.
                os.write(*line.popleft()[1:])


if __name__ == "__main__":
    main()
