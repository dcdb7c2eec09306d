"""CIFAR-10 in its binary version. The Python version is a pickle, and is never read."""

import tarfile
import zlib
from pathlib import Path, PurePosixPath

import numpy as np

from hil.common.errors import InputError
from hil.data.files import download

NAME = "cifar-10"
ARCHIVE = "cifar-10-binary.tar.gz"
URL = f"https://www.cs.toronto.edu/~kriz/{ARCHIVE}"
MD5 = "c32a1d4ab5d03f1284b67883e8d87530"
BATCHES = (*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")
_RECORD_BYTES = 1 + 3 * 32 * 32  # the label, then the red, green and blue planes
_BATCH_BYTES = 10_000 * _RECORD_BYTES


def load_cifar(root: Path | None) -> list[np.ndarray]:
    """Training images `[n, 3, 32, 32]` and labels, then those for testing."""
    source = _find(root) if root else download(NAME, URL, MD5)
    try:
        contents = _unpacked(source) if source.is_dir() else _packed(source)
    except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
        raise InputError(f"{source}: cannot be read ({error})") from error
    batches = []
    for name in BATCHES:
        if name not in contents:
            raise InputError(f"{source}: there is no {name}")
        if not contents[name] or len(contents[name]) % _RECORD_BYTES:
            raise InputError(f"{source}: {name} does not hold whole images; is it cut short?")
        batches.append(np.frombuffer(contents[name], np.uint8).reshape(-1, _RECORD_BYTES))
    arrays = []
    for records in (np.concatenate(batches[:-1]), batches[-1]):
        arrays += [records[:, 1:].reshape(-1, 3, 32, 32).copy(), records[:, 0].copy()]
    return arrays


def _find(root: Path) -> Path:
    folder = root / NAME
    for place in (folder, folder / "cifar-10-batches-bin", root / "cifar-10-batches-bin"):
        if any((place / name).is_file() for name in BATCHES):
            return place
    if (folder / ARCHIVE).is_file():
        return folder / ARCHIVE
    raise InputError(
        f"{folder}: there is no {ARCHIVE} or {BATCHES[0]}; add the binary version (the Python "
        "version is a pickle, and is not read), or unset the folder to download"
    )


def _unpacked(folder: Path) -> dict[str, bytes]:
    paths = [folder / name for name in BATCHES if (folder / name).is_file()]
    for path in paths:
        _require_batch(path.stat().st_size, path)
    return {path.name: path.read_bytes() for path in paths}


def _packed(path: Path) -> dict[str, bytes]:
    contents = {}
    with tarfile.open(path) as archive:
        for member in archive:
            _require_batch(member.size, f"{path}: {member.name}")
            name = PurePosixPath(member.name).name
            if name in BATCHES and member.isfile() and (file := archive.extractfile(member)):
                contents[name] = file.read()
    return contents


def _require_batch(size_bytes: int, source: object) -> None:
    if size_bytes > _BATCH_BYTES:
        raise InputError(f"{source}: larger than a binary batch of 10,000 images")
