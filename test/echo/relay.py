"""A tunnel: pass each connection to HOST:PORT on to TARGET:PORT. Usage: relay.py HOST TARGET PORT"""

import contextlib
import socket
import sys
import threading


def pump(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 20):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


host, target, port = sys.argv[1], sys.argv[2], int(sys.argv[3])
listener = socket.create_server((host, port))
print("open", flush=True)
while True:
    near = listener.accept()[0]
    try:
        far = socket.create_connection((target, port))
    except OSError:
        near.close()
        continue
    for ends in (near, far), (far, near):
        ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=pump, args=ends).start()
