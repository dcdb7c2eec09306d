"""Labelled data in a table."""

import numpy as np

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
