import contextlib
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hil.calibration.formats import FileOptions
from hil.common.errors import InputError
from hil.common.patterns import format_pattern
from hil.common.settings import parse
from tests.formats.samples import CODES, POWER_DBM, as_hex, log, read, read_text

quick = settings(max_examples=100, deadline=None, derandomize=True, database=None)

VARIANTS = {
    "clean": log(),
    "0x": log("0x{}".format),
    "0X": log("0X{}".format),
    "!0x": log("!0x{}".format),
    "#0X": log("#0X{}".format),
    "lower case": log(str.lower),
    "python's hex": log(lambda text: hex(int(text, 16))),
    "kept as text": log('="{}"'.format),
    "apostrophe": log("'{}".format),
    "digits": log(lambda text: format(int(text, 16), "0256b")),
    "zero from excel": log(lambda text: text if int(text, 16) else "0"),
    "windows": "\ufeff" + log().replace("\n", "\r\n"),
    "decimal commas": log().replace(",", ";").replace(".", ","),
    "tabs": log().replace(",", "\t"),
    "title": "Beam scan, 3 May\n\n" + log().replace("\n", "\n\n"),
    "headings": log(header="Pattern,Power (dBm)"),
    "units row": log(header="pattern,power_dbm\nhex,[dBm]"),
    "units in cells": log().replace("\n", " dBm\n").replace("dbm dBm", "dbm"),
    "trailing separator": log().replace("\n", ",\n"),
    "no last line break": log().rstrip(),
    "extra columns": log('12:00,"left, ""far""",{}'.format, "time,note,pattern,power_dbm"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, name):
    found = read_text(tmp_path, VARIANTS[name])
    assert np.array_equal(found.codes["surface"], CODES)
    assert np.allclose(np.abs(found.response.ravel()) ** 2, 10 ** (POWER_DBM / 10), 1e-6, 0)
    assert found.phase == "power"
    assert found.provenance["kind"] == "measurement file"
    assert found.provenance["name"] == "log.csv"
    assert found.provenance["assumed"]["surface"] == "16x16"


def with_line(number, line):
    lines = log().split("\n")
    lines[number - 1] = line
    return "\n".join(lines)


GOOD = as_hex(CODES[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_line(4, "1.2E+63,-40"), "line 4.*turned into a number"),
        (with_line(4, "1E+63,-40"), "line 4.*turned into a number"),
        (with_line(4, f"{GOOD[3:]},-40"), "line 4.*lost leading zeros"),
        (with_line(4, f"0x{GOOD[1:]},-40"), "line 4.*63 digits"),
        (with_line(4, f"{GOOD}F,-40"), "line 4.*65 digits"),
        (with_line(4, f"{GOOD[1:]}G,-40"), "line 4.*neither hex"),
        (with_line(4, ",-40"), "line 4.*no pattern"),
        (with_line(4, f"{GOOD},NaN"), "line 4.*not a finite number"),
        (with_line(4, f"{GOOD},-999"), "line 4.*not a power"),
        (with_line(4, f"{GOOD},-40,5"), "line 4.*semicolons"),
        (with_line(4, f'{GOOD},"-40'), "line 4.*quote opens"),
        (log()[:-2], "line 25.*cut short"),
        (with_line(25, f"{GOOD[:30]},-40"), "line 25.*cut short"),
        (log(header="pattern,volts"), "no header row.*power_dbm"),
        ("", "no header row"),
    ],
    ids=range(15),
)
def test_a_faulty_log_is_refused_with_the_place(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, text)


def test_the_first_cell_is_the_top_bit(tmp_path):
    found = read_text(tmp_path, "pattern,re,im\n81,1,-2\n1e,3,4\n", surface="2x4")
    assert found.codes["surface"][:, 0].tolist() == [
        [[1, 0, 0, 0], [0, 0, 0, 1]],
        [[0, 0, 0, 1], [1, 1, 1, 0]],
    ]
    assert found.response.ravel().tolist() == [1 - 2j, 3 + 4j]
    assert found.phase == "known"


def test_hex_that_looks_like_a_number_stays_hex(tmp_path):
    found = read_text(tmp_path, "pattern,power_dbm\n1E10,-4\n0012,-5\n", surface="4x4")
    assert [as_hex(codes) for codes in found.codes["surface"]] == ["1E10", "0012"]


@pytest.mark.parametrize("patterns", [("808", "400"), ("101", "080")])
def test_spare_bits_may_trail_or_lead(tmp_path, patterns):
    text = "pattern,power_dbm\n" + "".join(f"{pattern},-4\n" for pattern in patterns)
    codes = read_text(tmp_path, text, surface="3x3").codes["surface"].reshape(2, 9)
    assert np.argwhere(codes).tolist() == [[0, 0], [0, 8], [1, 1]]


def test_options_name_columns_and_the_phase(tmp_path):
    found = read_text(tmp_path, log(header="Config,RSSI [dBm]"), **NAMED)
    assert np.array_equal(found.codes["surface"], CODES)
    text = "pattern,I,Q,power_dbm\n0110,1,2,-3\n"
    found = read_text(tmp_path, text, re_column="i", im_column="Q", phase="Per-Capture")
    assert (found.response.item(), found.phase) == (1 + 2j, "per capture")


NAMED = {"pattern_column": "config", "power_column": "RSSI [dBm]"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"surface": "10x10"}, "64 digits, but 100 cells"),
        ({"surface": "16x16", "bits": 2}, "128 hex digits"),
        ({"bits": 2}, "128 cells.*--surface"),
        ({"surface": "4x8x8", "gap_m": 0.01}, "stack needs.*--frequency-hz, --pitch-m"),
        ({"phase": "known"}, "power alone"),
        ({"power_unit": "mW"}, "line .*linear, so it cannot be -"),
    ],
)
def test_options_that_do_not_suit_the_log_are_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, log(), **options)


@pytest.mark.parametrize(
    "options", [{"surface": "16"}, {"surface": "0x4"}, {"rx_ports": "0"}, {"frequency_hz": 5.5}]
)
def test_a_malformed_option_is_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        parse(FileOptions, options, "options")


def test_a_cell_table_sets_the_codes(tmp_path):
    (tmp_path / "cell.csv").write_text("re,im\n1,0\n0,1\n-1,0\n")
    options = {"surface": "2x2", "cell_table": str(tmp_path / "cell.csv")}
    found = read_text(tmp_path, "pattern,power_dbm\n0x19,-4\n", **options)
    assert found.codes["surface"].ravel().tolist() == [0, 1, 2, 1]
    assert found.layout.surfaces["surface"].table == (1, 1j, -1)
    with pytest.raises(InputError, match=r"line 3: the code 3 .*\[0, 1, 0\].* 0 to 2"):
        read_text(tmp_path, "pattern,power_dbm\n0121,-4\n0130,-4\n", **options)


def test_rows_at_several_frequencies_become_tones(tmp_path):
    text = "pattern,frequency_hz,re,im\n0110,5.6e9,1,0\n0110,5.4e9,2,0\n1000,5.6e9,3,0\n"
    found = read_text(tmp_path, text + "1000,5.4e9,4,0\n")
    assert (found.layout.frequency_hz, found.layout.tones_hz) == (5.5e9, (-1e8, 1e8))
    assert found.response[..., 0, 0].tolist() == [[2, 1], [4, 3]]
    with pytest.raises(InputError, match="--bandwidth-hz 0"):
        read_text(tmp_path, text)
    found = read_text(tmp_path, text, frequency_hz=5.6e9, bandwidth_hz=0)
    assert found.response.ravel().tolist() == [1, 3]


def test_what_is_no_measurement_file_is_named(tmp_path):
    (tmp_path / "log.xlsx").write_bytes(b"PK")
    (tmp_path / "a").mkdir()
    for name, message in [("log.xlsx", "damaged"), ("gone.csv", "no such"), ("a", "holds no")]:
        with pytest.raises(InputError, match=message):
            read(tmp_path / name)


def test_reading_needs_no_torch():
    code = "import sys, hil.export, hil.calibration.formats; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@quick
@given(st.data(), st.integers(1, 8), st.integers(1, 5), st.integers(1, 5))
def test_any_pattern_survives_text(tmp_path_factory, data, bits, rows, cols):
    codes = data.draw(arrays(np.uint8, (3, 1, rows, cols), elements=st.integers(0, 2**bits - 1)))
    texts = [format_pattern(pattern, 2**bits) for pattern in codes]
    if rows * cols * bits % 4 == 0:
        assert texts == ["0x" + as_hex(pattern, bits) for pattern in codes]
    text = "pattern,power_dbm\n" + "".join(f"{pattern},-40\n" for pattern in texts)
    found = read_text(tmp_path_factory.getbasetemp(), text, surface=f"{rows}x{cols}", bits=bits)
    assert np.array_equal(found.codes["surface"], codes)


@quick
@given(st.integers(0, len(log())))
def test_a_log_cut_anywhere_is_refused_or_right(tmp_path_factory, length):
    length = max(length, 900)  # with fewer than ten rows, nothing shows a cut number
    with contextlib.suppress(InputError):
        found = read_text(tmp_path_factory.getbasetemp(), log()[:length])
        assert np.array_equal(found.codes["surface"], CODES[: len(found)])
        assert np.allclose(20 * np.log10(abs(found.response.ravel())), POWER_DBM[: len(found)])


@settings(quick, max_examples=300)
@given(st.lists(st.tuples(st.text('01e9Fx#!."+ ', max_size=5), st.text("-1e9.,n", max_size=4))))
def test_any_text_gives_measurements_or_an_input_error(tmp_path_factory, rows):
    text = "pattern;power_dbm\n" + "\n".join(map(";".join, rows))
    with contextlib.suppress(InputError):
        assert 0 < len(read_text(tmp_path_factory.getbasetemp(), text)) <= len(rows)
