"""What a run folder's record asks for, so that the run can be made again."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hil import config
from hil.bench import Bench
from hil.common.errors import InputError
from hil.common.stored import RUN_FILE
from hil.loop.experiment import Experiment
from hil.runs.folder import Run

_INSTALLED_VISA = ("@py", "@ivi", "")  # any other value names a library or a module to load


@dataclass(frozen=True)
class Recorded:
    """The sources of a run, with every setting as it then stood."""

    experiment: config.Document
    bench: config.Source | None
    twin: Path | None  # the stored twin that it started from


def is_run_folder(source: object) -> bool:
    """Whether `source` names a run's folder. A preset of the same name comes first."""
    if not isinstance(source, str | Path) or source in config.presets("experiment"):
        return False
    return (Path(source) / RUN_FILE).is_file()


def experiment_of(record: dict[str, Any]) -> config.Document:
    """The experiment file of a run's record."""
    document = _document(record["experiment"])
    if channels_file := record.get("channels_file"):
        document = document.changed({"fading.channels_file": channels_file["path"]})
    return document


def recorded(folder: str | Path, bench: config.Source | None, resuming: bool) -> Recorded:
    """What `run`, `train` or `infer` was asked for in `folder`.

    A `bench` takes the place of the recorded one. `resuming` says that the run is to be carried on
    in this same folder.
    """
    run = Run.open(folder)
    if "experiment" not in run.record:
        raise InputError(
            f"{folder} holds no experiment, only `{run.record['command']}`; to run one on its "
            f"twin, name the experiment and add --twin {folder}"
        )
    twin = None
    if (origin := run.record.get("from")) and resuming:
        twin = Path(origin["folder"])
    elif origin and "twin" in run.metrics:
        twin = run.path  # it holds its own copy
    return Recorded(experiment_of(run.record), bench or _bench_of(run), twin)


def _bench_of(run: Run) -> config.Document | None:
    if not (stored := run.record.get("bench")):
        return None
    if own := [name for name in _visa_libraries(stored["settings"]) if name not in _INSTALLED_VISA]:
        raise InputError(
            f"the bench recorded in {run.path} would load the library {own[0]}, and a run folder "
            "alone never loads code. If you trust it, name the bench file with --bench"
        )
    return _document(stored)


def _document(stored: dict[str, Any]) -> config.Document:
    """A recorded file. The first releases kept no folder for a bench."""
    folder = Path(stored.get("folder") or Path(stored["name"]).parent)
    return config.Document(stored["settings"], stored["name"], folder)


def _visa_libraries(value: Any) -> Iterator[Any]:
    """Each `visa_library` at any depth, since a stack's boards have tables of their own."""
    if isinstance(value, dict):
        yield from (item for key, item in value.items() if key.lower() == "visa_library")
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _visa_libraries(item)


def with_later_keys(record: dict[str, Any], bench: config.Document | None) -> dict[str, Any]:
    """A run's record, with the defaults of the keys that its release did not have.

    `bench` is the file that the run now names, beside which its cell tables lie.
    """
    record = dict(record)
    if stored := record.get("experiment"):
        record["experiment"] = stored | {"settings": Experiment.load(_document(stored)).resolved()}
    if (stored := record.get("bench")) and bench:
        settings = Bench(replace(bench, tables=stored["settings"])).resolved()
        record["bench"] = stored | {"settings": settings}
    return record
