"""The user's own systems, models and factories in a study: their files travel with each job.

A trial is then known by its code too, so an edited system is run again.
"""

import hashlib
import importlib
import os
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hil.common import plugins
from hil.common.errors import InputError, RunError
from hil.studies.inputs import Files, Inputs

_CODE = "code/"  # the folder among a job's files


def named_in(settings: Any) -> tuple[str, ...]:
    """The allowed names that stand anywhere in `settings`."""
    return tuple(sorted(set(_texts(settings)) & set(plugins.allowed())))


def files_of(names: Sequence[str], inputs: Inputs) -> Files:
    """The file that defines each of `names`, unless it belongs to an installed package."""
    files = {}
    for name in names:
        if (source := _source(name)) is None:
            raise InputError(
                f"{name} is defined in a notebook, where a study's worker processes cannot find "
                "it; move it into a .py file, and import it from there"
            )
        if not source.is_relative_to(Path(sysconfig.get_path("purelib")).resolve()):
            files[_place(name, source)] = inputs.add(source)
    return files


def install(names: Sequence[str], files: Files, content: Mapping[str, bytes]) -> None:
    """Import a job's code in a worker. The worker's own copy comes first, if it is the same."""
    if not names:
        return
    # Whoever sends a job can already run anything here, and has allowed these names at their end.
    os.environ[plugins.ALLOWED] = ",".join({*plugins.allowed(), *names})
    folder = Path(tempfile.gettempdir(), "metahil-code")
    for place, digest in files.items():
        if place.startswith(_CODE):
            (path := folder / place.removeprefix(_CODE)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content[digest])
    sys.path += [text for text in map(str, (Path.cwd(), folder)) if text not in sys.path]
    importlib.invalidate_caches()
    for name in names:
        source = _source(name)
        sent = source and files.get(_place(name, source))
        if source and sent and hashlib.sha256(source.read_bytes()).hexdigest() != sent:
            raise RunError(f"{source} differs from the file that the study began with")


def _source(name: str) -> Path | None:
    code = plugins.imported(name)
    module = sys.modules.get(name.partition(":")[0]) or sys.modules[code.__module__]
    return Path(file).resolve() if (file := getattr(module, "__file__", None)) else None


def _place(name: str, source: Path) -> str:
    stem = _CODE + name.partition(":")[0].replace(".", "/")
    return f"{stem}/__init__.py" if source.name == "__init__.py" else f"{stem}.py"


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
