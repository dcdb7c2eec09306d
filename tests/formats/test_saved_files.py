"""Files that labs saved. Their right values are taken from them with the csv module alone."""

import csv
import json
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from typer.testing import CliRunner

from hil.cli import app
from hil.common import tables
from hil.common.errors import InputError
from hil.planning.features import OwnFeatures
from tests.formats.samples import CODES, POWER_DBM, as_hex, dbm, hexes, read

CASES = Path(__file__).with_name("cases")


def rows_of(name, encoding="utf-8", separator=","):
    return list(csv.reader((CASES / name).read_text(encoding).splitlines(), delimiter=separator))


@pytest.mark.parametrize(
    ("name", "offset_db"),
    [
        *[(name, 0) for name in ("utf16.txt", "percell.csv", "pylist.csv", "bin0b.csv", "dbw.csv")],
        ("unitrow-lin.csv", 30),
    ],
)
def test_one_log_in_six_forms(name, offset_db):
    patterns, levels = zip(*rows_of("utf16.txt", "utf-16", "\t")[1:], strict=True)
    named = {"dbw.csv": "Power (dBW)", "unitrow-lin.csv": "power"}.get(name)
    for found in (read(CASES / name), read(CASES / name, power_column=named)):
        assert hexes(found) == list(patterns)
        assert np.allclose(dbm(found), np.array(levels, float) + offset_db, atol=0.02)


def test_a_search_with_no_header_says_what_was_assumed():
    levels, patterns = zip(*rows_of("no-header.csv"), strict=True)
    found = read(CASES / "no-header.csv")
    assert hexes(found) == list(patterns)
    assert np.allclose(dbm(found), np.array(levels, float))
    assert found.provenance["assumed"]["power_unit"] == "dBm"
    named = read(CASES / "no-header.csv", columns="Power (dBW),pattern")
    assert np.allclose(dbm(named), dbm(found) + 30)


def test_angles_are_an_axis_or_a_selection_and_never_repeats():
    path = CASES / "three-angles.csv"
    angles, _, levels = zip(*rows_of(path.name)[1:], strict=True)
    angles, levels = np.array(angles, float), np.array(levels, float)
    with pytest.raises(InputError, match=r"column angle_deg takes 3 values.*--moving.*--where"):
        read(path)
    found = read(path, moving="Receiver")
    assert (found.provenance["moving"], list(found.at)) == ("receiver", ["azimuth_deg"])
    assert np.array_equal(found.at["azimuth_deg"], angles)
    assert np.allclose(dbm(read(path, where={"Angle": 30.0})), levels[angles == 30])
    for where in (["angle_deg=0", "angle_deg=30"], "angle_deg=-5:45"):
        assert np.allclose(dbm(read(path, where=where, moving="surface")), levels[angles < 60])
    with pytest.raises(InputError, match="no row has angle_deg=45; angle_deg is 0, 30, 60"):
        read(path, where="angle_deg=45")
    with pytest.raises(InputError, match="--moving would have no effect"):
        read(path, where="angle_deg=0", moving="surface")


def test_gigahertz_become_tones():
    levels = np.array([row[2] for row in rows_of("freq_ghz.csv")[1:]], float).reshape(2, -1)
    found = read(CASES / "freq_ghz.csv")
    assert (found.layout.frequency_hz, found.layout.tones_hz) == (5.5e9, (-3e8, 3e8))
    assert np.allclose(dbm(found), levels.T.ravel())
    for where in ("Frequency (GHz)=5.8", "frequency_hz=5.8e9", "freq=5800 MHz"):
        found = read(CASES / "freq_ghz.csv", where=where)
        assert found.layout.frequency_hz == 5.8e9
        assert np.allclose(dbm(found), levels[1])


def test_decibels_with_degrees_are_complex():
    levels, phases = np.array([row[1:] for row in rows_of("db-and-degrees.csv")[1:]], float).T
    found = read(CASES / "db-and-degrees.csv", surface="2x4")
    assert found.phase == "known"
    assert np.allclose(dbm(found), levels)
    assert np.allclose(np.angle(found.response.ravel(), deg=True), phases, atol=1e-3)


def test_labels_in_gbk_stay_three_classes():
    labels = [row[0] for row in rows_of("feat-gbk.csv", "gbk")[1:]]
    sizes = np.unique(labels, return_counts=True)[1]
    found = OwnFeatures.read(CASES / "feat-gbk.csv")
    assert sorted(np.bincount(found.labels)) == sorted(sizes)
    assert len(sizes) == 3


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_reads_as_its_text_would(tmp_path, monkeypatch):
    rows = [[None, as_hex(codes), level] for codes, level in zip(CODES, POWER_DBM, strict=True)]
    rows = [["Beam scan"], [], [None, "Pattern", "Power\n(dBm)"], *rows]
    found = read(workbook(path := tmp_path / "a.xlsx", notes=[["hello", 1]], data=rows))
    assert np.array_equal(found.codes["surface"], CODES)
    assert np.allclose(dbm(found), POWER_DBM)
    with pytest.raises(InputError, match="the sheets one, two each hold a table"):
        read(workbook(path, one=rows, two=rows))
    with pytest.raises(InputError, match=r"line 28.*turned into a number"):
        read(workbook(path, data=[*rows, [None, 1.1e63, -40]]))
    monkeypatch.setattr(tables, "MAX_FIELDS", 50)
    with pytest.raises(InputError, match="fields pass the limit"):
        read(path)


def test_features_may_be_a_workbook(tmp_path):
    rows = rows_of("feat-gbk.csv", "gbk")
    path = workbook(
        tmp_path / "a.xlsx", data=[rows[0], *([r[0], *map(float, r[1:])] for r in rows[1:])]
    )
    assert np.array_equal(
        OwnFeatures.read(path).values, OwnFeatures.read(CASES / "feat-gbk.csv").values
    )


def test_the_command_reports_how_it_read_each_column(tmp_path):
    rng = np.random.default_rng(0)
    lines, paths = ["N; Pattern; Power; Rx Angle; Tx Angle; <b>;"], rng.normal(size=8)
    for number in range(180):
        codes = rng.integers(2, size=8)
        level = 20 * np.log10(9 + paths @ codes) - 60
        lines.append(f"{number}; 0x{as_hex(codes)}; {level:.2f}; {number % 2}; {number % 3}; x;")
    (tmp_path / "log.csv").write_text("\n".join(lines) + "\n")
    options = ["--where", "Rx Angle=1", "--where", "tx_angle=0", "--pitch-m", "0.013,0.02"]
    options += ["--surface", "2x4", "--model", "affine", "--out", str(tmp_path / "out"), "--json"]
    result = CliRunner().invoke(app, ["fit", str(tmp_path / "log.csv"), *options])
    assert result.exit_code == 0, result.output
    provenance = json.loads(result.stdout)["provenance"]
    assert provenance["rows"] == ["--where keeps 30 of 180 rows"]
    assert provenance["columns"]["Power"] == "power in dBm (assumed: the file states no unit)"
    assert (provenance["columns"]["N"], provenance["columns"]["Rx Angle"]) == (
        "ignored",
        "always 1",
    )
    assert read(tmp_path / "out").layout.surfaces["surface"].pitch_m == (0.013, 0.02)
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "assumed: the file states no unit" in page
    assert "&lt;b&gt;" in page
