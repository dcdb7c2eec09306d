"""Naming this process to whoever finds its devices taken."""

import os
import socket
import sys
from datetime import datetime
from pathlib import Path


def this_process() -> str:
    """Who, where and since when. Arguments are left out, as other users will read this."""
    user = os.environ.get("USER") or os.environ.get("USERNAME") or "someone"
    return (
        f"{user} on {socket.gethostname()} ({Path(sys.argv[0]).name}, process {os.getpid()}) "
        f"since {datetime.now().astimezone():%Y-%m-%d %H:%M:%S %Z}"
    )
