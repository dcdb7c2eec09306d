"""What runs inside a worker process. It ends with whoever started it."""

import os
import shutil
import signal
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from hil.studies import own_code
from hil.studies.jobs import Job, Outcome, execute, failure

IN_A_WORKER = "METAHIL_WORKER"


def start(scratch: str, parent_pid: int) -> None:
    """Set a new process up, with every temporary file under `scratch`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which ends its workers
    os.dup2(2, 1)  # whatever a library prints must not enter the parent's JSON
    os.environ[IN_A_WORKER], tempfile.tempdir = "1", scratch
    threading.Thread(target=_end_with, args=(parent_pid, scratch), daemon=True).start()


def _end_with(parent_pid: int, scratch: str) -> None:
    """A parent that is killed outright cannot end its workers."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


def outcome_of(job: Job, content: dict[str, bytes]) -> Outcome:
    """Do a job in a folder of its own, and gather what it wrote."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        try:
            own_code.install(job.code, job.files, content)
            execute(job, content, out)
        except Exception as error:
            return failure(error)
        paths = (path for path in out.rglob("*") if path.is_file())
        return Outcome({path.relative_to(out).as_posix(): path.read_bytes() for path in paths})
