"""Run as a script in a new network namespace: start its argument's commands as nodes.

torchrun's store listens on every interface, and here loopback is the only one.
"""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys

if __name__ == "__main__":
    set_flags, up = 0x8914, 1
    fcntl.ioctl(socket.socket(), set_flags, struct.pack("16sH14x", b"lo", up))
    nodes = [
        subprocess.Popen(command, env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", **variables})
        for command, variables in json.loads(sys.argv[1])
    ]
    sys.exit(max(abs(node.wait()) for node in nodes))
