"""MNIST and its relatives: IDX files from a folder, or downloaded with a checksum."""

import gzip
import math
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hil.common.errors import InputError
from hil.data.files import download, require_fit

FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
_TORCHVISION = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "kuzushiji-mnist": "KMNIST"}


@dataclass(frozen=True)
class Mirror:
    """Where the four gzip files are published, and their MD5 sums in the order of `FILES`."""

    url: str
    checksums: tuple[str, ...]


MIRRORS = {
    "mnist": Mirror(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        (
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
    ),
    "fashion-mnist": Mirror(
        "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion/",
        (
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
    ),
    "kuzushiji-mnist": Mirror(
        "https://codh.rois.ac.jp/kmnist/dataset/kmnist/",
        (
            "bdb82020997e1d708af4cf47b453dcf7",
            "e144d726b3acfaa3e44228e80efcd344",
            "5c965bf0a639b31b8f53240b1b52f4d7",
            "7320c461ea6c1c855c0b718fb2a4b134",
        ),
    ),
}


def read_idx(path: Path) -> np.ndarray:
    """The bytes of one IDX file, plain or gzip, in the shape that its header gives."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            magic = file.read(4)
            if len(magic) < 4 or magic[:3] != b"\0\0\x08" or not magic[3]:
                raise InputError(f"{path}: not an IDX file of bytes")
            shape = [int.from_bytes(file.read(4)) for _ in range(magic[3])]
            require_fit(size := math.prod(shape), path)
            content = file.read(size + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read ({error})") from error
    if len(content) != size or not size:
        raise InputError(f"{path}: its length does not match its shape {shape}; is it cut short?")
    return np.frombuffer(bytearray(content), np.uint8).reshape(shape)


def load_idx(name: str, root: Path | None) -> list[np.ndarray]:
    """The four arrays, from the data folder `root` or, with none, from the download cache."""
    folder = root and _folder(root, name)
    arrays = [read_idx(_find(folder, stem) if folder else _fetch(name, stem)) for stem in FILES]
    for images, labels in (arrays[:2], arrays[2:]):
        if labels.shape != images.shape[:1]:
            raise InputError(f"{name}: {len(images)} images have {labels.size} labels")
    return arrays


def _folder(root: Path, name: str) -> Path:
    """`root/name`, or torchvision's `MNIST/raw`, where `root` may also be one of those two."""
    spellings = (name, _TORCHVISION[name].lower())
    own = [path for path in sorted(root.glob("*")) if path.name.lower() in spellings]
    # The sets' files have the same names, so only a folder's name can tell which set it holds.
    whole = root.absolute()
    if (whole.parent if whole.name == "raw" else whole).name.lower() in spellings:
        own.append(root)
    for folder in (place for path in own for place in (path, path / "raw")):
        if any((folder / file).is_file() for file in _spellings(FILES[0])):
            return folder
    return root / name


def _spellings(stem: str) -> tuple[str, ...]:
    return f"{stem}.gz", stem, stem.replace("-idx", ".idx")


def _find(folder: Path, stem: str) -> Path:
    for name in _spellings(stem):
        if (folder / name).is_file():
            return folder / name
    raise InputError(
        f"{folder}: there is no {stem} or {stem}.gz; add it, or unset the folder to download"
    )


def _fetch(name: str, stem: str) -> Path:
    mirror = MIRRORS[name]
    return download(name, f"{mirror.url}{stem}.gz", mirror.checksums[FILES.index(stem)])
