"""Makes a process crash or hang when it opens a chosen file, and keeps it off the network."""

import os
import signal
import sys
import time
from pathlib import Path

TROUBLE = Path(os.environ["TROUBLE"])
LOOPBACK = (None, "", "localhost", "127.0.0.1", "::1")


def on_open(name):
    if name.startswith("poison"):
        os.kill(os.getpid(), signal.SIGSEGV)
    if (order := TROUBLE / f"hang {name}").exists():
        order.write_text(str(os.getpid()))
        order.rename(TROUBLE / "hanging")
        time.sleep(600)


def on_network(host):
    if host not in LOOPBACK:
        (TROUBLE / f"reached for {host}").touch()
        raise PermissionError(f"tests stay on loopback, and {host} is not")


def audit(event, arguments):
    if event == "open" and arguments[1] == "r" and str(arguments[0]).lower().endswith((".wav", ".flac")):
        on_open(Path(arguments[0]).name)
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        on_network(arguments[1][0])
    elif event == "socket.getaddrinfo":
        on_network(arguments[0])


sys.addaudithook(audit)
