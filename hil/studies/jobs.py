"""A job: one run or calibration, with all that it needs to give the same result anywhere."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

import hil
from hil.common.errors import MetahilError, RunError
from hil.common.progress import quietly
from hil.config import Document
from hil.studies.inputs import Files, with_paths

DATA, TWIN = "data", "twin"  # folders among a job's files


def releases() -> dict[str, str]:
    """The versions that decide a result. Builds of one release, for CPU or GPU, count as one."""
    return {n: version(n).partition("+")[0] for n in ("metahil", "numpy", "scipy", "torch")}


@dataclass(frozen=True)
class Job:
    """Without an `experiment`, the job calibrates its bench by the `calibration` table."""

    key: str
    seed: int
    experiment: Document | None
    bench: Document | None
    files: Files
    threads: int
    device: str
    releases: dict[str, str]
    calibration: dict[str, Any] | None = None
    code: tuple[str, ...] = ()  # the names of the user's own code that it needs


@dataclass(frozen=True)
class Outcome:
    """The files of a job's run folder, or why there are none."""

    files: dict[str, bytes]
    error: str | None = None
    died: bool = False  # the process ended under the job


def failure(error: BaseException) -> Outcome:
    """The outcome of a job that raised."""
    known = isinstance(error, MetahilError)
    return Outcome({}, str(error) if known else f"{type(error).__name__}: {error}")


def execute(job: Job, content: Mapping[str, bytes], out: Path) -> None:
    """Do a job in this process, into the new run folder `out`."""
    for name, found in releases().items():
        if found != job.releases[name]:
            raise RunError(f"the worker has {name} {found}, and the study {job.releases[name]}")
    with (
        tempfile.TemporaryDirectory(prefix="metahil-") as scratch,
        using_threads(job.threads),
        quietly(),
    ):
        folder = Path(scratch)
        for name, digest in job.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content[digest])
        bench = _unpacked(job.bench, folder) if job.bench else None
        if job.experiment:
            hil.run(
                _unpacked(job.experiment, folder),
                bench,
                twin=folder / TWIN if (folder / TWIN).is_dir() else None,
                overrides={"experiment.seed": job.seed},
                out=out,
                data_dir=folder / DATA,
                device=job.device,
                report=False,
            )
        else:
            assert bench is not None
            overrides = {f"calibration.{k}": v for k, v in (job.calibration or {}).items()}
            hil.calibrate(bench, seed=job.seed, overrides=overrides, out=out, device=job.device)


def _unpacked(document: Document, folder: Path) -> Document:
    # It keeps its own folder for what must never travel, such as a remote device's secret key.
    return replace(document, tables=with_paths(document.tables, lambda _, name: str(folder / name)))


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Hold torch and BLAS to `count` threads for a block."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count):
            yield
    finally:
        torch.set_num_threads(before)
