"""A folder of images with one subfolder for each class, with or without train/ and test/."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from hil.common.errors import InputError
from hil.common.progress import log, progress
from hil.data.files import require_fit, visible_files
from hil.data.labelled import Labelled

_SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff"}
_SUFFIXES |= {".webp"}
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")  # none starts another program
_TRAIN, _TEST = ("train", "training"), ("test", "testing", "val", "valid", "validation")
_KEPT_SIDE, _SIDE = 64, 32

# Each image, after the folders that lead to it.
_Found = list[tuple[tuple[str, ...], Path]]


def read_images(folder: Path, side: int | None) -> list[Labelled]:
    """The training and the test part, or one part. Images are bytes `[channels, rows, cols]`."""
    files = visible_files(folder)
    found = [(p.relative_to(folder).parts[:-1], p) for p in files if p.suffix.lower() in _SUFFIXES]
    if others := [path for path in files if path.suffix.lower() not in _SUFFIXES]:
        log.warning("Left out %d files that are not images, such as %s", len(others), others[0])
    parts = [_in_classes(part) for part in _parts(found)]
    paths = [path for part in parts for _, path in part]
    remedy = "; set a smaller data.image_size"
    require_fit(len(paths) * (side or 1) ** 2, "its content", remedy)
    sizes, bands = set(), 1
    for path in paths:
        with _opened(path) as image:
            sizes.add(image.size)
            bands = bands if Image.getmodebase(image.mode) == "L" else 3
    size = (side or _SIDE,) * 2
    if side is None and len(sizes) == 1 and max(map(max, sizes)) <= _KEPT_SIDE:
        size = sizes.pop()
    require_fit(len(paths) * bands * size[0] * size[1], "its content", remedy)
    spelled = {folders[0].casefold(): folders[0] for folders, _ in reversed(parts[0])}
    read = []
    with progress("Reading images", len(paths)) as tick:
        for part in parts:
            inputs = np.empty((len(part), bands, size[1], size[0]), np.uint8)
            for row, (_, path) in zip(inputs, part, strict=True):
                row[:] = _pixels(path, size, bands)
                tick()
            names = [folders[0] for folders, _ in part]
            if part is not parts[0]:  # test/Cat is train/cat, unless training has both
                known = {folders[0] for folders, _ in parts[0]}
                names = [n if n in known else spelled.get(n.casefold(), n) for n in names]
            read.append(Labelled(inputs, np.array(names)))
    return read


def _parts(found: _Found) -> list[_Found]:
    """What is under the training and the test folder, or else everything."""
    found = _parts_first(found)
    tops = {folders[0].lower() for folders, _ in found if folders}
    train, test = (next((n for n in names if n in tops), None) for names in (_TRAIN, _TEST))

    def under(top: str) -> _Found:
        return [(f[1:], path) for f, path in found if f and f[0].lower() == top]

    # A folder of pictures of trains is a class.
    if not train or not (test or all(folders for folders, _ in under(train))):
        return [found]
    if unused := tops - {train, test}:
        log.warning("Left out the folders %s", ", ".join(sorted(unused)))
    return [under(top) for top in (train, test) if top]


def _parts_first(found: _Found) -> _Found:
    """CLASS/train, as ModelNet keeps its views, read as train/CLASS.

    A division by content would put views of one object on both sides.
    """
    inner = {folders[1].lower() for folders, _ in found if len(folders) > 1}
    outer = {folders[0].lower() for folders, _ in found if folders}
    divided = [
        not names.isdisjoint(_TRAIN) and not names.isdisjoint(_TEST) for names in (inner, outer)
    ]
    if divided != [True, False]:
        return found
    for folders, path in found:
        if len(folders) == 1:
            raise InputError(f"{path} is in neither the train nor the test folder of its class")
    return [((*folders[1::-1], *folders[2:]), path) for folders, path in found]


def _in_classes(found: _Found) -> _Found:
    kept, loose = [entry for entry in found if entry[0]], [p for f, p in found if not f]
    if not kept:
        where = f"; {loose[0]} is in none" if loose else ", and holds no image"
        raise InputError(f"needs one subfolder of images for each class{where}")
    if loose:
        log.warning("Left out %d images in no class's folder, such as %s", len(loose), loose[0])
    return kept


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    bombs = (Image.DecompressionBombError, Image.DecompressionBombWarning)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            with Image.open(path, formats=_FORMATS) as image:
                yield image
    except (OSError, ValueError, SyntaxError, *bombs) as error:
        raise InputError(f"{path} cannot be read as an image ({error})") from error


def _pixels(path: Path, size: tuple[int, int], bands: int) -> np.ndarray:
    """An image upright, on white where it is transparent, and stretched to `size`."""
    with _opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
            values = np.asarray(image) / (1 if image.mode == "F" else 2**16 - 1)
            if not ((values >= 0) & (values <= 1)).all():
                raise ValueError("its values are neither 16-bit nor from 0 to 1; use an .npz")
            image = Image.fromarray((255 * values).round().astype(np.uint8))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        image = image.convert("L" if bands == 1 else "RGB").resize(size, Image.Resampling.BILINEAR)
        return np.moveaxis(np.atleast_3d(np.asarray(image)), 2, 0)
