"""What a run folder's record asks for, so that the run can be made again."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hil import config
from hil.bench import Bench
from hil.common.errors import InputError
from hil.common.stored import RUN_FILE
from hil.loop.experiment import Experiment
from hil.runs.folder import Run


@dataclass(frozen=True)
class Recorded:
    """The sources of a run, with every setting as it then stood."""

    experiment: config.Document
    bench: config.Document | None
    twin: Path | None  # the stored twin that it started from


def is_run_folder(source: object) -> bool:
    """Whether `source` names a run's folder. A preset of the same name comes first."""
    if not isinstance(source, str | Path) or source in config.presets("experiment"):
        return False
    return (Path(source) / RUN_FILE).is_file()


def experiment_of(record: dict[str, Any]) -> config.Document:
    """The experiment file of a run's record."""
    stored = record["experiment"]
    document = config.Document(stored["settings"], stored["name"], Path(stored["folder"]))
    if channels_file := record.get("channels_file"):
        document = document.changed({"fading.channels_file": channels_file["path"]})
    return document


def recorded(folder: str | Path) -> Recorded:
    """What `run`, `train` or `infer` was asked for in `folder`."""
    run = Run.open(folder)
    if "experiment" not in run.record:
        raise InputError(
            f"{folder} holds no experiment, only `{run.record['command']}`; to run one on its "
            f"twin, name the experiment and add --twin {folder}"
        )
    bench = None
    if stored := run.record.get("bench"):
        start = Path(stored.get("folder") or Path(stored["name"]).parent)
        bench = config.Document(stored["settings"], stored["name"], start)
    # The folder holds its own copy of a twin that it started from.
    inherited = run.record.get("from") and "twin" in run.metrics
    return Recorded(experiment_of(run.record), bench, run.path if inherited else None)


def with_later_keys(record: dict[str, Any], bench: config.Document | None) -> dict[str, Any]:
    """A run's record, with the defaults of the keys that its release did not have.

    `bench` is the file that the run now names, beside which its cell tables lie.
    """
    record = dict(record)
    if stored := record.get("experiment"):
        document = config.Document(stored["settings"], stored["name"], Path(stored["folder"]))
        record["experiment"] = stored | {"settings": Experiment.load(document).resolved()}
    if (stored := record.get("bench")) and bench:
        settings = Bench(replace(bench, tables=stored["settings"])).resolved()
        record["bench"] = stored | {"settings": settings}
    return record
