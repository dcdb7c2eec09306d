"""Worker processes, one job in each at a time.

They are plain subprocesses. Torch's seed and thread count belong to a whole process, a death must
fail just one job, and `multiprocessing` would run a caller's unguarded script again.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress

from hil.common.signals import deferring_signals
from hil.studies.jobs import Job, Outcome

# Does the jobs, given the content of their files, and yields each as it ends.
Runner = Callable[[Sequence[Job], Mapping[str, bytes]], Iterator[tuple[Job, Outcome]]]

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# glibc may otherwise hand a step's tensors back to the system, and fault them in again each step.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**29)}


class _Worker:
    def __init__(self, threads: int) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="metahil-", ignore_cleanup_errors=True)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "hil.studies.worker", self._scratch.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_KEEP_MEMORY | os.environ | dict.fromkeys(_THREAD_VARIABLES, str(threads)),
            start_new_session=True,  # Ctrl-C is for the parent, which then ends its workers
        )

    def ask(self, job: Job, content: Mapping[str, bytes]) -> Outcome:
        requests, replies = self.process.stdin, self.process.stdout
        assert requests is not None
        assert replies is not None
        try:
            pickle.dump((job, {digest: content[digest] for digest in job.files.values()}), requests)
            requests.flush()
            return pickle.load(replies)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            self.end()
            status = self.process.returncode
            how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
            return Outcome({}, f"the worker process {how}", died=True)

    def end(self) -> None:
        with suppress(BrokenPipeError), self.process:
            self.process.kill()
        self.process.wait()
        self._scratch.cleanup()


class Pool:
    """Lends each calling thread a process, and starts one when none is idle."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._started: list[_Worker] = []
        self._closed = False

    def do(self, job: Job, content: Mapping[str, bytes]) -> Outcome:
        """One job's outcome, whatever becomes of its process."""
        with self._lock:
            if self._closed:
                return Outcome({}, "the study was stopped")
            self._idle = [worker for worker in self._idle if worker.process.poll() is None]
            if not self._idle:
                self._started.append(_Worker(job.threads))
                self._idle.append(self._started[-1])
            worker = self._idle.pop()
        outcome = worker.ask(job, content)
        with self._lock:
            self._idle.append(worker)
        return outcome

    def close(self) -> None:
        """End every process, busy or not."""
        with self._lock:
            self._closed = True
            while self._started:
                self._started.pop().end()


def default_workers(threads: int, device: str) -> int:
    """As many as fill this process's cores, or one for a GPU."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) // threads) if device == "cpu" else 1


@contextmanager
def local(workers: int) -> Iterator[Runner]:
    """Run jobs on this machine."""
    pool, threads = Pool(), ThreadPoolExecutor(workers)

    def run(jobs: Sequence[Job], content: Mapping[str, bytes]) -> Iterator[tuple[Job, Outcome]]:
        futures = {threads.submit(pool.do, job, content): job for job in jobs}
        for future in as_completed(futures):
            yield futures.pop(future), future.result()

    try:
        yield run
    finally:
        with deferring_signals():
            pool.close()
            threads.shutdown(cancel_futures=True)
