"""Samples and labels in a NumPy archive. Pickled objects are never loaded."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from hil.common.errors import InputError
from hil.data.files import require_fit
from hil.data.labelled import Labelled

_PAIRS = (
    ("x", "y"),
    ("images", "labels"),
    ("inputs", "targets"),
    ("data", "labels"),
    ("features", "labels"),
)


def read_npz(path: Path) -> list[Labelled]:
    """The training and the test part, or one part that has no such division."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {m.filename.removesuffix(".npy").lower(): m for m in archive.infolist()}
            keys = _keys(list(members))
            require_fit(sum(members[key].file_size for key in keys), "its content")
            arrays = []
            for key in keys:
                with archive.open(members[key]) as file:
                    arrays.append(np.lib.format.read_array(file, allow_pickle=False))
    except InputError:
        raise
    except (OSError, EOFError, ValueError, MemoryError, zlib.error, zipfile.BadZipFile) as error:
        hint = "; save text as str, not as objects" if "allow_pickle" in str(error) else ""
        raise InputError(f"cannot be read as an .npz file ({error}){hint}") from error
    return [Labelled(*pair) for pair in zip(arrays[::2], arrays[1::2], strict=True)]


def _keys(found: list[str]) -> list[str]:
    # An archive that has some test arrays must not pass as one without.
    divided = any(key.startswith("test_") or key.endswith("_test") for key in found)
    forms = ("{name}_{part}", "{part}_{name}") if divided else ("{name}", "{name}_{part}")
    parts = ("train", "test") if divided else ("train",)
    for pair in _PAIRS:
        for form in forms:
            keys = [form.format(name=name, part=part) for part in parts for name in pair]
            if set(keys) <= set(found):
                return keys
    raise InputError(
        "needs the arrays x_train, y_train, x_test and y_test, or x and y, and has "
        f"{', '.join(found[:12]) or 'none'}"
    )
