"""A real child process that joins its stdin and stdout to a scripted server: `child.py PORT`."""

import os
import socket
import sys
import threading

connection = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def upward():
    while data := os.read(0, 1 << 16):
        connection.sendall(data)
    os._exit(0)


threading.Thread(target=upward, daemon=True).start()
try:
    while data := connection.recv(1 << 16):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
finally:
    os._exit(1)
