import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hil.common import tables
from hil.common.cells import read_cell_table
from hil.common.errors import InputError
from hil.common.tables import read_table, write_table


def cells(folder, text):
    (folder / "cell.csv").write_text(text, encoding="utf-8")
    return read_cell_table(folder / "cell.csv")


@pytest.mark.parametrize(
    "text",
    [
        "re,im\n0,1\n-0.1,0\n",
        "Code;Real;Imag\n1;-0,1;0\n0;0;1\n",
        "bias[V];Magnitude[dB];Phase[degrees]\n0.0;0;90\n2.5;-20;180\n",
        "Magnitude and phase of the cell\nS11 mag (dB),S11 phase (°)\n0,90\n-20,-180\n",
        "magnitudeDb,phaseDeg\n0,90\n-20,180\n",
        "angle_deg,mag,phase_deg\n30,1,90\n30,0.1,180\n",
        f"mag,phase\ndB,rad\n0,{2.5 * np.pi}\n-20,{np.pi}\n",
    ],
)
def test_a_cell_table_reads_the_same_however_it_was_saved(tmp_path, text):
    assert np.allclose(cells(tmp_path, text), [1j, -0.1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mag,phase\n1,0\n1,3.1\n", "phase_deg or phase_rad"),
        ("mag,phase_deg\n-1,0\n-2,180\n", "mag_db"),
        ("mag,phase_5ghz,phase_6ghz\n1,0,9\n1,180,170\n", "only one of"),
        ("code,re,im\n1,1,0\n2,0,1\n", "0 to 1"),
        ("re,im\n1,0\nx,1\n", "line 3"),
        ("re,im\n1,0\n", "2 to 65,536 states"),
        ("re;im\n1,5;0\n1.5;1\n", "line 2.*decimals or thousands"),
        ("re;im\n" + "512;0\n" * 5 + "1,024;0\n", "line 7.*decimals or thousands"),
    ],
)
def test_an_unclear_cell_table_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        cells(tmp_path, text)


def test_a_table_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="limit"):
        cells(tmp_path, "re,im\n0,1\n-0.1,0\n")


@pytest.mark.parametrize(
    "cells",
    [
        ("-1,426.5", "2,000", "3"),
        ("-1.426,5", "2.000", "3"),
        ("-1\xa0426,5", "2 000", "3"),
        ("\u22121426.5 Hz", "2e3Hz", "\uff13"),
    ],
)
def test_numbers_as_people_write_them(tmp_path, cells):
    rows = "".join(f"a;{cell}\n" for cell in cells)
    (path := tmp_path / "t.csv").write_text(f"name;value\n{rows}Total;576.5\n", encoding="utf-8")
    table = read_table(path, lambda names: "value" in names, "value")
    assert table.numbers("value").tolist() == [-1426.5, 2000, 3]


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    risky = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "0012", "1E10", "3/4", "TRUE"]
    plain = ["0x0F", "16x16", 'Ünal, "left"\nrow']
    rows = [{"=name": text, "value": -1.5} for text in risky + plain]
    write_table(path := tmp_path / "t.csv", [*rows, {"value": np.int64(-3), "late": None}])
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *body, last = csv.reader(file)
    assert (header, last) == (["'=name", "value", "late"], ["", "-3", ""])
    assert body == [[text, "-1.5", ""] for text in ["'" + text for text in risky] + plain]
    with pytest.raises(InputError, match="never overwritten"):
        write_table(path, rows)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=20),
    st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|."]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
)
def test_numbers_survive_any_dialect(tmp_path_factory, values, marks, ending):
    lines = ["A title", f"N{marks[0]}Value"]
    lines += [f"{n}{marks[0]}{str(v).replace('.', marks[1])}" for n, v in enumerate(values)]
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    path.write_bytes((ending.join(lines) + ending).encode())
    table = read_table(path, lambda names: "value" in names, "value")
    assert table.numbers("value").tolist() == values
