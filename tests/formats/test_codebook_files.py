import contextlib
import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hil.common.codebooks import Codebook, read_codebook, write_codebook
from hil.common.errors import InputError
from hil.common.geometry import SurfaceSpec
from hil.common.patterns import format_pattern, parse_pattern

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def surface(rows=2, cols=4, levels=2, **more):
    return SurfaceSpec(rows=rows, cols=cols, table=tuple(range(levels)), pitch_m=(1, 1), **more)


TWO = [[[[1, 0, 0, 0], [0, 0, 0, 1]]], [[[0, 0, 0, 1], [1, 1, 1, 0]]]]


@quick
@given(st.data(), st.integers(1, 8), st.integers(1, 4), st.integers(2, 5))
def test_every_form_of_a_pattern_gives_its_codes(data, bits, rows, cols):
    codes = data.draw(arrays(np.uint8, (1, rows, cols), elements=st.integers(0, 2**bits - 1)))
    flat = codes.ravel().tolist()
    texts = [format_pattern(codes, 2**bits), str(flat), str(codes[0]), " ".join(map(str, flat))]
    texts += ["0b" + "".join(f"{code:0{bits}b}" for code in flat), ",".join(map(str, flat))]
    if bits <= 3:
        texts.append("".join(map(str, flat)))
    for text in texts:
        assert np.array_equal(parse_pattern(text, surface(rows, cols, 2**bits)), codes), text


@quick
@given(st.text("01b9Fx[], .-e", max_size=10))
def test_any_text_gives_a_pattern_or_an_input_error(text):
    with contextlib.suppress(InputError):
        assert parse_pattern(text, surface()).shape == (1, 2, 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [("0x811", "3 digits"), ("[1,0,1]", "3 codes"), ("10000002", "code 2"), ("0b101", "3 bits")],
)
def test_a_pattern_of_another_surface_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_pattern(text, surface())


def test_tied_cells_take_one_code_for_each_control():
    assert parse_pattern("1,0,0,1", surface(tied="columns")).tolist() == [[[1, 0, 0, 1]] * 2]


RECORDS = [{"ID": "7", "DESC": "ends", "HEX": "0x81"}, {"ID": "8", "DESC": "mid", "HEX": "0x1E"}]
CELLS = ["1,0,0,0,0,0,0,1", "0,0,0,1,1,1,1,0"]


@pytest.mark.parametrize(
    ("name", "text", "ids"),
    [
        ("a.json", json.dumps({"PATTERNS": RECORDS}), ("7", "8")),
        ("a.json", '{"7": "0x81", "8": "0x1E"}', ("7", "8")),
        ("a.json", json.dumps(TWO), None),
        ("a.csv", "My beams\n\nBeam;Pattern\n7;81\n8;1E\n", ("7", "8")),
        ("a.csv", "7,0x81,ends\n8,0x1E,mid\n", ("7", "8")),
        ("a.txt", "# beams\n0x81\n0x1E\n", None),
        ("a.txt", "pattern\n10000001\n00011110", None),
        ("a.csv", "\n".join(CELLS), None),
        ("a.csv", f"id,c1,c2,c3,c4,c5,c6,c7,c8\n7,{CELLS[0]}\n8,{CELLS[1]}\n", ("7", "8")),
        ("a.csv", f"id,pattern\n7,[{CELLS[0]}]\n8,[{CELLS[1]}]\n", ("7", "8")),
    ],
)
def test_a_codebook_reads_the_same_however_it_was_saved(tmp_path, name, text, ids):
    (tmp_path / name).write_text(text)
    found = read_codebook(tmp_path / name, surface())
    assert (found.codes.tolist(), found.ids) == (TWO, ids)


def test_a_drawn_pattern_is_one_pattern(tmp_path):
    np.savetxt(tmp_path / "a.txt", TWO[1][0])
    assert read_codebook(tmp_path / "a.txt", surface()).codes.tolist() == TWO[1:]


@pytest.mark.parametrize("name", ["a.csv", "a.json"])
def test_a_written_codebook_reads_back(tmp_path, name):
    angles = np.array([-12.5, np.nan])
    book = Codebook(np.array(TWO), ("007", "8"), ("=left", "-3°, far"), angles, angles / 2)
    write_codebook(tmp_path / name, book, surface())
    found = read_codebook(tmp_path / name, surface())
    assert found.codes.tolist() == TWO
    assert found.entry(0) == {
        "id": "007",
        "name": "=left",
        "azimuth_deg": -12.5,
        "elevation_deg": -6.25,
    }
    assert found.entry(1) == {"id": 8, "name": "-3°, far"}
    assert [found.find(key) for key in (7, "8.0", "=LEFT", 1)] == [0, 1, 0, None]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "id,pattern\n1,81\n01,1E\n", "line 3: the ID '01' is used twice"),
        ("a.csv", "-30,0x81\n30,0x1E\n", "add a header"),
        ("a.json", '{"1": "81", "1": "1E"}', "'1' is given twice"),
        ("a.json", '[{"hex": "81"}, {"id": 2}]', "entry 2: this row has no pattern"),
        ("a.json", '{"PATTERNS": [', "not a readable JSON file"),
    ],
)
def test_an_unclear_codebook_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_codebook(tmp_path / name, surface())


def test_patterns_need_neither_pandas_nor_torch():
    code = "import sys, hil.common.codebooks; assert not {'pandas', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
