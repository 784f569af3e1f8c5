"""Blocks every connection and DNS lookup in a Python process that has this directory on PYTHONPATH.

Each attempt is appended to the file named by $NETWORK_ATTEMPTS.
"""

import os
import sys
from pathlib import Path

_NETWORK_AUDIT_EVENTS = {
    "socket.connect",
    "socket.sendto",
    "socket.sendmsg",
    "socket.getaddrinfo",
    "socket.gethostbyname",
}


def _reject_network_access(event, _):
    # On Windows, an event loop connects a socket pair for its own wake-ups.
    if event in _NETWORK_AUDIT_EVENTS and "socketpair" not in sys._getframe(1).f_code.co_name:
        with Path(os.environ["NETWORK_ATTEMPTS"]).open("a") as file:
            file.write(f"{event}\n")
        raise OSError(f"network access is disabled: {event} was blocked")


sys.addaudithook(_reject_network_access)
