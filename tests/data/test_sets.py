"""Reading and downloading data sets."""

import functools
import gzip
import hashlib
import http.server
import threading

import numpy as np
import pytest

from hil.common.errors import InputError
from hil.data import idx
from hil.data.sets import DataSettings, load_task

IMAGES = np.arange(24, dtype=np.uint8).reshape(4, 2, 3)
LABELS = np.array([3, 1, 4, 1], np.uint8)
MNIST = DataSettings(name="mnist")


def encoded(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.delenv("METAHIL_DATA", raising=False)
    (tmp_path / "mnist").mkdir()
    for stem, array in zip(idx.FILES, [IMAGES, LABELS] * 2, strict=True):
        (tmp_path / "mnist" / f"{stem}.gz").write_bytes(gzip.compress(encoded(array)))
    return tmp_path


def test_a_folder_by_argument_or_environment(root, monkeypatch):
    inputs, targets = load_task(MNIST, root).test.batch(slice(None), "cpu")
    assert inputs.numpy() == pytest.approx(IMAGES / 255)
    assert targets.tolist() == [3, 1, 4, 1]
    monkeypatch.setenv("METAHIL_DATA", str(root))
    assert len(load_task(DataSettings(name="mnist", test_samples=3)).test) == 3


@pytest.mark.parametrize("inside", [".", "MNIST", "MNIST/raw"])
def test_torchvisions_folder(root, inside):
    (root / "mnist").rename(root / "raw")
    (root / "MNIST").mkdir()
    (root / "raw").rename(root / "MNIST" / "raw")
    assert load_task(MNIST, root / inside).test.targets.tolist() == [3, 1, 4, 1]
    with pytest.raises(InputError, match="there is no train-images"):  # the same file names
        load_task(DataSettings(name="fashion-mnist"), root / inside)


def test_unpacked_files(tmp_path):
    (tmp_path / "plain").write_bytes(encoded(IMAGES))
    assert np.array_equal(idx.read_idx(tmp_path / "plain"), IMAGES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(encoded(IMAGES)[:-1]), "cut short"),
        (gzip.compress(encoded(IMAGES))[:-12], "cannot be read"),
        (gzip.compress(b"<html>"), "not an IDX file"),
        (gzip.compress(b"\0\0\x08\x02" + b"\xff" * 8), "larger than the limit"),
        (gzip.compress(encoded(IMAGES[:3])), "3 images have 4 labels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "file",  # gzip holds the time
)
def test_damaged_files_are_refused(root, content, message):
    (root / "mnist" / f"{idx.FILES[0]}.gz").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_task(MNIST, root)


def test_a_download_is_checked_against_its_sum(root, monkeypatch):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root / "mnist")
    sums = [hashlib.md5((root / "mnist" / f"{s}.gz").read_bytes()).hexdigest() for s in idx.FILES]
    monkeypatch.setattr("pooch.os_cache", lambda name: root / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        try:
            monkeypatch.setitem(idx.MIRRORS, "mnist", idx.Mirror(url, ("0" * 32,) * 4))
            with pytest.raises(InputError, match="does not match"):
                load_task(MNIST)
            monkeypatch.setitem(idx.MIRRORS, "mnist", idx.Mirror(url, tuple(sums)))
            assert load_task(MNIST).train.targets.tolist() == [3, 1, 4, 1]
        finally:
            server.shutdown()


def test_the_digits_are_split_without_overlap():
    task = load_task(DataSettings())
    train, test = ({image.numpy().tobytes() for image in s.inputs} for s in (task.train, task.test))
    assert (len(task.train), len(task.test)) == (1347, 450)
    assert not train & test
