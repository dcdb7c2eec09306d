"""A run folder: what was asked, what was measured and what came of it. It is never overwritten."""

import itertools
import json
import platform
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from drivers.errors import InputError
from drivers.stored import CHECKPOINTS, RECALIBRATION, check_header, header, to_json, write_whole
from hil.runs.resuming import require_same_devices, require_same_settings

RUN_FILE = "run.json"
_LIBRARIES = ("metahil", "numpy", "scipy", "torch", "scikit-learn")


def check_free(out: str | Path | None, resume: bool = False) -> None:
    """Refuse an output folder that already holds anything, but for a run to `resume`."""
    if resume:
        if out is None:
            raise InputError("--resume needs --out, the folder of the run to carry on")
        if (Path(out) / RUN_FILE).is_file() or _barely_begun(Path(out)):
            return
    if out is not None and (path := Path(out)).exists() and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{out} is not an empty folder, and results are never overwritten")


def _barely_begun(path: Path) -> bool:
    """Whether a run died in `path` before it wrote its record."""
    names = {file.name.removesuffix(".partial") for file in path.glob("*")}
    return path.is_dir() and names <= {"details.json", "metrics.json", RUN_FILE}


def new_folder(out: str | Path | None, name: str) -> Path:
    """`out`, or a new dated folder under `runs/`."""
    check_free(out)
    if out is not None:
        try:
            Path(out).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make the output folder {out}: {error.strerror}") from error
        return Path(out)
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{re.sub(r'[^A-Za-z0-9_-]+', '-', Path(name).stem)}"
    for attempt in itertools.count(1):
        path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        return path
    raise AssertionError("the count has no end")


class Run:
    """`record` says what was run, `metrics` are its figures, and `details` feed its plots."""

    def __init__(self, path: Path, record: dict[str, Any]) -> None:
        self.path, self.record = path, record
        self.metrics: dict[str, Any] = {}
        self.details: dict[str, Any] = {}

    @classmethod
    def open(cls, path: str | Path) -> "Run":
        """Read a run folder, finished or not."""
        path = Path(path)
        if not (path / RUN_FILE).is_file():
            raise InputError(f"{path}: not a run folder (there is no {RUN_FILE})")
        run = cls(path, _read(path / RUN_FILE))
        check_header(run.record, "run", path / RUN_FILE)
        run.metrics = _read(path / "metrics.json")
        with suppress(InputError):  # they only feed the plots
            run.details = _read(path / "details.json")
        return run

    @classmethod
    @contextmanager
    def recording(
        cls,
        out: str | Path | None,
        command: str,
        name: str,
        settings: Mapping[str, Any],
        resume: bool = False,
        updated: Callable[[dict[str, Any]], dict[str, Any]] = dict,
    ) -> Iterator["Run"]:
        """A run that notes how the block ended, and keeps whatever it had by then.

        It is new, or with `resume` the one in `out`, which must have the same settings once its
        record is `updated` to this release.
        """
        now = datetime.now(UTC).isoformat(timespec="seconds")
        asked = json.loads(to_json({"command": command, **settings}))
        if resume and out and (Path(out) / RUN_FILE).is_file():
            run = cls.open(out)
            require_same_settings(updated(run.record), asked, str(out))
            if run.done:
                yield run
                return
            run.record.setdefault("resumed", []).append(now)
            run.record.pop("error", None)
            # The next attempt starts from the first twin, and checks the bench afresh.
            for folder in run.path.glob(f"{RECALIBRATION}*"):
                folder.rename(run.path / f"interrupted-{len(run.record['resumed'])}-{folder.name}")
                shutil.rmtree(run.path / CHECKPOINTS, ignore_errors=True)
        else:
            versions = {"python": platform.python_version(), **{n: version(n) for n in _LIBRARIES}}
            begun = {"name": name, "started": now, "versions": versions, "devices": {}}
            path = Path(out) if resume and out and Path(out).is_dir() else new_folder(out, name)
            run = cls(path, header("run") | begun | asked)
        record = run.record
        record["status"] = "running"
        run.save()
        try:
            yield run
            record["status"] = "done"
        except BaseException as error:
            record["status"], record["error"] = "failed", str(error) or type(error).__name__
            raise
        finally:
            run.save()

    def __getitem__(self, key: str) -> Any:
        return self.metrics[key]

    @property
    def done(self) -> bool:
        return bool(self.record["status"] == "done")

    def note_devices(self, stage: str, identities: Mapping[str, Mapping[str, str]]) -> None:
        """Record the devices that a stage found, which must be those of the earlier stages."""
        require_same_devices(self.record["devices"], identities)
        self.record["devices"][stage] = identities
        self.save()

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {**self.metrics, "out": str(self.path), "report": str(self.report)}

    def save(self) -> None:
        """Write the three files, the record last, since it is what makes the folder a run."""
        parts = {"details.json": self.details, "metrics.json": self.metrics, RUN_FILE: self.record}
        for name, content in parts.items():
            text = to_json(content, indent=None if content is self.details else 2)
            write_whole(self.path / name, text.encode())


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path}: cannot be read ({error})") from error
