"""Labelled data in a table."""

import numpy as np
import pytest

from hil.common import tables
from hil.common.errors import InputError
from hil.data.rows import read_rows
from hil.data.sets import DataSettings, load_task


def test_a_table_is_a_data_set_with_its_own_test_part(tmp_path):
    rows = [
        f"{n};{'Test' if n > 5 else 'train'};{('Büro', 'Flur')[n % 2]};{n},5;-10" for n in range(8)
    ]
    text = "\n".join(["My rooms", "", "id;split;Label;f1;f2", *rows, ""])
    (tmp_path / "rooms.csv").write_text(text, encoding="utf-16")
    task = load_task(DataSettings(name="rooms.csv"), tmp_path)
    inputs, targets = task.test.batch(slice(None), "cpu")
    assert (len(task.train), task.classes) == (6, ("büro", "flur"))
    assert np.allclose(inputs[targets.argsort()], [[0.65, -1], [0.75, -1]])


def test_a_feature_that_steps_evenly_is_kept_for_regression(tmp_path):
    (tmp_path / "a.csv").write_text("x,target\n" + "".join(f"{n},{n * n}\n" for n in range(41)))
    task = load_task(DataSettings(name="a.csv", targets="values"), tmp_path)
    inputs, targets = task.train.inputs.ravel(), task.train.targets.ravel()
    assert np.array_equal(inputs**2, targets)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp932", "イ ツ ア"),  # the second bytes are C, c and A
        ("cp932", "歩行 走行 停止"),
        ("cp950", "走路 跑步 坐下"),
        ("cp1252", "Büro Küche Flur"),
    ],
)
def test_a_guessed_encoding_never_merges_classes(tmp_path, encoding, names):
    names = names.split()
    rows = [f"{names[n % len(names)]},{n * n % 7}.5\n" for n in range(30)]
    (tmp_path / "a.csv").write_bytes("".join(["label,f\n", *rows]).encode(encoding))
    assert len(set(read_rows(tmp_path / "a.csv")[0].labels)) == len(names)


def test_names_that_a_wrong_guess_would_merge_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_ENCODINGS", "utf_8 cp1252")
    path = tmp_path / "a.csv"
    path.write_bytes("label,f\nイ,1.5\nツ,2.5\n".encode("cp932"))
    with pytest.raises(InputError, match=r"line 3.*may be one name or two.*UTF-8"):
        read_rows(path)
    for text, encoding in (("Büro,1\nbüro,2\n", "cp1252"), ("Büro,1\nBÜRO,2\n", "utf-8")):
        path.write_bytes(f"label,f\n{text}".encode(encoding))
        assert set(read_rows(path)[0].labels) == {"büro"}
