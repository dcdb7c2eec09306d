"""A run folder: what was asked, what was measured and what came of it. It is never overwritten."""

import itertools
import json
import platform
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from drivers.errors import InputError
from drivers.stored import check_header, header, write_whole

RUN_FILE = "run.json"
_LIBRARIES = ("metahil", "numpy", "scipy", "torch", "scikit-learn")


def check_free(out: str | Path | None) -> None:
    """Refuse an output folder that already holds anything."""
    if out is not None and (path := Path(out)).exists() and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{out} is not an empty folder, and results are never overwritten")


def new_folder(out: str | Path | None, name: str) -> Path:
    """`out`, or a new dated folder under `runs/`."""
    check_free(out)
    if out is not None:
        Path(out).mkdir(parents=True, exist_ok=True)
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
        run.metrics, run.details = _read(path / "metrics.json"), _read(path / "details.json")
        return run

    @classmethod
    @contextmanager
    def recording(
        cls, out: str | Path | None, command: str, name: str, settings: Mapping[str, Any]
    ) -> Iterator["Run"]:
        """A new run that notes how the block ended, and keeps whatever it had by then."""
        record = {
            **header("run"),
            "command": command,
            "name": name,
            "status": "running",
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "versions": {
                "python": platform.python_version(),
                **{n: version(n) for n in _LIBRARIES},
            },
            "devices": {},
            **settings,
        }
        run = cls(new_folder(out, name), record)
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
    def report(self) -> Path:
        return self.path / "report.html"

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {**self.metrics, "out": str(self.path), "report": str(self.report)}

    def save(self) -> None:
        """Write the three files, the record last, since it is what makes the folder a run."""
        parts = {"details.json": self.details, "metrics.json": self.metrics, RUN_FILE: self.record}
        for name, content in parts.items():
            text = json.dumps(content, indent=None if content is self.details else 2, default=str)
            write_whole(self.path / name, text.encode())


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path}: cannot be read ({error})") from error
