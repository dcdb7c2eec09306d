"""A worker process: jobs in on stdin, outcomes out on stdout. It ends with whoever started it."""

import os
import pickle
import queue
import shutil
import sys
import tempfile
import threading
from pathlib import Path

from hil.studies.jobs import Job, Outcome, execute, failure


def main(scratch: str) -> None:
    """Serve jobs, keeping every temporary file under `scratch`."""
    tempfile.tempdir = scratch
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not enter the replies
    requests: queue.SimpleQueue[tuple[Job, dict[str, bytes]]] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:  # the pipe closes even if the parent is killed outright
            shutil.rmtree(scratch, ignore_errors=True)
            os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        pickle.dump(outcome_of(*requests.get()), replies)
        replies.flush()


def outcome_of(job: Job, content: dict[str, bytes]) -> Outcome:
    """Do a job in a folder of its own, and gather what it wrote."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        try:
            execute(job, content, out)
        except Exception as error:
            return failure(error)
        paths = (path for path in out.rglob("*") if path.is_file())
        return Outcome({path.relative_to(out).as_posix(): path.read_bytes() for path in paths})


if __name__ == "__main__":
    main(sys.argv[1])
