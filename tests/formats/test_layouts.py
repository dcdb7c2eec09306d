"""The layouts in which labs log, with made-up values."""

import json
import struct

import h5py
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.io import savemat

from hil.common.errors import InputError
from hil.export import export_touchstone
from tests.formats.samples import CODES, POWER_DBM, as_hex, dbm, log, noise, read, read_text

N = len(CODES)
HEX = ["0x" + as_hex(codes) for codes in CODES]
LEVELS = np.random.default_rng(2).normal(-55, 6, (3, N)).round(2)  # [angle, pattern]
ANGLES = (-30, 0, 12.5)
TURNTABLE = {"columns": "azimuth_deg,elevation_deg,pattern,frequency_hz,power_dbm"}


@pytest.fixture
def codebook(tmp_path):
    entries = [{"ID": str(n + 1), "DESC": f"beam {n}", "HEX": text} for n, text in enumerate(HEX)]
    (tmp_path / "book.json").write_text(json.dumps({"PATTERNS": entries[::-1]}))
    return tmp_path / "book.json"


def sweep(row, levels=LEVELS, angles=ANGLES):
    return "".join(
        row.format(n=n + 1, hex=HEX[n], angle=angle, rest=90 - angle, dbm=levels[a, n]) + "\n"
        for a, angle in enumerate(angles)
        for n in range(N)
    )


def is_the_sweep(found):
    assert np.array_equal(found.codes["surface"], np.tile(CODES, (3, 1, 1, 1)))
    assert np.array_equal(found.at["azimuth_deg"], np.repeat(ANGLES, N))
    assert np.allclose(dbm(found), LEVELS.ravel())
    return True


@pytest.mark.parametrize("cut", ["", "14.4;-9.0;1;", "14.4;-9.0;1;;\n", "14.4;-9.0;1;55"])
def test_a_turntable_log_with_a_codebook(tmp_path, codebook, cut):
    text = sweep("{angle};-9.0;{n};5500000000.0;{dbm:.2f}") + cut
    found = read_text(tmp_path, text, codebook=codebook, moving="surface", **TURNTABLE)
    assert is_the_sweep(found)
    assert (found.layout.frequency_hz, set(found.at["elevation_deg"])) == (5.5e9, {-9})
    assert ("rows" in found.provenance) == bool(cut)
    with pytest.raises(InputError, match=r"no header.*--columns azimuth_deg,"):
        read_text(tmp_path, text, codebook=codebook, moving="surface")
    with pytest.raises(InputError, match=r"numbers or names.*--codebook"):
        read_text(tmp_path, text, moving="surface", **TURNTABLE)


def test_numbers_into_a_codebook_are_never_guessed(tmp_path, codebook):
    text = sweep("{n},{dbm}", angles=[0])
    assert np.array_equal(read_text(tmp_path, text, codebook=codebook).codes["surface"], CODES)
    with pytest.raises(InputError, match="line 26: '99' is not a pattern's ID"):
        read_text(tmp_path, f"beam,rssi\n{text}99,-40\n", codebook=codebook)
    with pytest.raises(InputError, match="leave out --codebook"):
        read_text(tmp_path, log(), codebook=codebook)
    (plain := tmp_path / "book.txt").write_text("\n".join(HEX))
    assert np.array_equal(read_text(tmp_path, text, codebook=plain).codes["surface"], CODES)
    with pytest.raises(InputError, match="from 0 or from 1"):
        read_text(tmp_path, "pattern,power\n1,-40\n2,-41\n", codebook=plain)


def test_the_angle_of_what_moves_is_the_axis(tmp_path):
    header = "N; Pattern; Power; Rx Angle; Tx Angle;\n"
    text = header + sweep("{n}; {hex}; {dbm}; {angle}; 45;")
    assert is_the_sweep(read_text(tmp_path, text, moving="receiver"))
    with pytest.raises(InputError, match="several angles of the transmitter"):
        read_text(tmp_path, text, moving="transmitter")
    both = text + sweep("{n}; {hex}; {dbm}; {angle}; 60;")
    with pytest.raises(InputError, match="column Tx Angle takes 2 values"):
        read_text(tmp_path, both, moving="receiver")
    assert is_the_sweep(read_text(tmp_path, both, moving="receiver", where="Tx Angle=60"))
    turned = header + sweep("{n}; {hex}; {dbm}; {angle}; {rest};")
    assert is_the_sweep(read_text(tmp_path, turned, moving="surface"))


@pytest.mark.parametrize(
    "name", ["Distance (m)", "x", "Polarization", "tx_power_dbm", "kąt", "run"]
)
def test_a_column_that_changes_the_channel_is_refused_by_name(tmp_path, name):
    text = f"{name},pattern,power_dbm\n" + sweep("{angle},{hex},{dbm}")
    with pytest.raises(InputError, match=f"column {name[:8]}.* takes 3 values"):
        read_text(tmp_path, text)
    assert np.allclose(dbm(read_text(tmp_path, text, where={name: 0})), LEVELS[1])
    assert len(read_text(tmp_path, text, ignore=name)) == 3 * N


@pytest.mark.parametrize(
    "heading", ["turntableAngle", "RxPosX", "angle1", "RISAzimuth", "rangeCm", "TxPower_dBm"]
)
def test_so_is_one_whose_words_are_joined_though_no_pattern_repeats(tmp_path, heading):
    header, *rows = log().splitlines()
    text = "\n".join([f"{heading},{header}", *(f"{n % 3},{row}" for n, row in enumerate(rows)), ""])
    with pytest.raises(InputError, match=f"the column {heading} takes 3 values"):
        read_text(tmp_path, text)
    assert len(read_text(tmp_path, text, where={heading: 1})) == len(rows) // 3
    if heading == "turntableAngle":
        assert list(read_text(tmp_path, text, moving="surface").at["azimuth_deg"][:3]) == [0, 1, 2]


@pytest.mark.parametrize(
    "header",
    [
        "PatternHex,RxPower_dBm",
        "ris_config,Peak Power (dBm)",
        "Pattern,Pegel [dBm]",
        "pattern,功率(dBm)",
    ],
)
def test_headings_in_a_labs_own_words(tmp_path, header):
    assert np.allclose(dbm(read_text(tmp_path, log(header=header))), POWER_DBM)


def test_a_transmit_power_is_no_reading_and_i_and_q_are(tmp_path):
    with pytest.raises(InputError, match="--power-column"):
        read_text(tmp_path, log(header="pattern,Tx Power (dBm)"))
    found = read_text(tmp_path, log(lambda pattern: f"{pattern},2", "pattern,I,Q"))
    assert np.allclose(found.response.ravel(), 2 + 1j * POWER_DBM)


def test_a_column_without_a_name_of_its_own_is_checked_too(tmp_path):
    for header in ("phase,,pattern,power", "note,note,pattern,power"):
        with pytest.raises(InputError, match="column 2 takes 3 values"):
            read_text(tmp_path, f"{header}\n" + sweep("search,{angle},{hex},{dbm}"))


def test_true_repeats_are_merged(tmp_path):
    levels = (LEVELS[0] + np.random.default_rng(0).normal(0, 1, (3, N))).round(1)
    text = "run,beam_angle_deg,pattern,power_dbm\n" + sweep("{angle},{n},{hex},{dbm}", levels)
    found = read_text(tmp_path, text)
    assert (len(found), found.patterns, found.provenance["columns"]["run"]) == (3 * N, N, "ignored")


@pytest.mark.parametrize(
    ("heading", "spell"),
    [
        ("RSSI", lambda dbm: dbm),
        ("Rx power [mW]", lambda dbm: 10 ** (dbm / 10)),
        ("power_W", lambda dbm: 10 ** (dbm / 10 - 3)),
        ("Level (dBµV)", lambda dbm: dbm + 10 * np.log10(50 * 1e-3) + 120),
        ("magnitude", lambda dbm: 10 ** (dbm / 20)),
        ("power", lambda dbm: f"{dbm - 30} dBW"),
    ],
)
def test_a_power_is_read_in_its_stated_unit(tmp_path, heading, spell):
    rows = [f"{text},{spell(level)}\n" for text, level in zip(HEX, POWER_DBM, strict=True)]
    found = read_text(tmp_path, f"pattern,{heading}\n" + "".join(rows))
    assert np.allclose(dbm(found), POWER_DBM, atol=1e-3)


def test_a_positive_power_needs_its_unit(tmp_path):
    with pytest.raises(InputError, match="--power-unit"):
        read_text(tmp_path, "pattern,power\n0110,10\n")
    assert np.allclose(dbm(read_text(tmp_path, "pattern,power\n0110,100\n", power_unit="mW")), 20)


def test_a_wide_table_needs_its_beams_codes(tmp_path):
    def wide(first, keys):
        rows = [",".join(map(str, [key, *row])) for key, row in zip(keys, LEVELS.T, strict=True)]
        return "\n".join([f"{first},-30°,0°,12.5°", *rows]) + "\n"

    aims = 5 * np.arange(N) - 60
    with pytest.raises(InputError, match="a column for each angle, but no codes"):
        read_text(tmp_path, wide("Beam angle", aims), moving="receiver")
    rows = [f"{n},{aims[n]},{HEX[n]}\n" for n in range(N)]
    (book := tmp_path / "book.csv").write_text("id,azimuth_deg,pattern\n" + "".join(rows))
    for text, options in [(wide("", HEX), {}), (wide("Beam angle", aims), {"codebook": book})]:
        found = read_text(tmp_path, text, moving="receiver", **options)
        assert is_the_sweep(found.rows(np.argsort(found.at["azimuth_deg"], kind="stable")))


def test_logs_in_a_folder_are_joined_only_if_they_share_a_channel(tmp_path, codebook):
    options = {"codebook": codebook, "moving": "surface", **TURNTABLE}
    row = "{angle};0;{n};5.5e9;{dbm:.2f}"
    (tmp_path / "part 2.csv").write_text(sweep(row, LEVELS[:2], ANGLES[:2]))
    (tmp_path / "part 10.csv").write_text(sweep(row, LEVELS[2:], ANGLES[2:]))
    assert is_the_sweep(read(tmp_path, **options))
    (tmp_path / "far.csv").write_text(sweep(row, LEVELS - 6))
    with pytest.raises(InputError, match=r"column log takes 3 values.*6\.0 dB apart"):
        read(tmp_path, **options)
    assert is_the_sweep(read(tmp_path, where="log=part*", **options))


def analyzer_csv(path, level_db):
    points = "".join(f"{hz},{level_db},{deg}\n" for hz, deg in [(5e9, 90), (6e9, 180)])
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"!CSV A.01.01\n\nBEGIN CH1_DATA\nFreq(Hz),S43(DB),S43(DEG)\n{points}END\n")


@pytest.mark.parametrize("folders", [("-30", "0", "12.5"), ("m30deg", "0deg", "12p5deg")])
def test_a_sweep_for_each_pattern_in_a_folder_for_each_angle(tmp_path, codebook, folders):
    for a, folder in enumerate(folders):
        for n in range(4):
            analyzer_csv(tmp_path / folder / f"s43_beam{n + 1}.csv", LEVELS[a, n])
    found = read(tmp_path, codebook=codebook, moving="receiver")
    found = found.rows(np.argsort(found.at["azimuth_deg"], kind="stable"))
    assert np.array_equal(found.at["azimuth_deg"], np.repeat(ANGLES, 4))
    assert np.array_equal(found.codes["surface"], np.tile(CODES[:4], (3, 1, 1, 1)))
    assert np.allclose(found.response[..., 0, 0], np.outer(10 ** (LEVELS[:, :4] / 20), [1j, -1]))
    with pytest.raises(InputError, match="column angle_deg takes 3 values"):
        read(tmp_path, codebook=codebook)
    with pytest.raises(InputError, match="do not say which pattern"):
        read(tmp_path, moving="receiver")
    for folder in folders:
        index = "".join(f"s43_beam{n + 1}.csv,{HEX[n]}\n" for n in range(4))
        (tmp_path / folder / "index.csv").write_text("file,pattern\n" + index)
    assert np.allclose(dbm(read(tmp_path, where="angle=0").tone(0)), LEVELS[1, :4])


S2P = "0.1 0 0.3 -0.4 0 0 0 0\n"


@pytest.mark.parametrize(
    ("name", "text", "shape", "value", "frequency_hz"),
    [
        ("a.s2p", "# Hz S RI R 50\n" + f"5.53e9 {S2P}" * 3, (3, 1), 0.3 - 0.4j, 5.53e9),
        ("a.s2p", f"! CW\n# Sec S RI R 50\n0 {S2P}0.001 {S2P}", (2, 1), 0.3 - 0.4j, 5e9),
        ("a.csv", "Time (s),Level (dBm)\n" + "0,3.0103\n1,-200\n" * 32, (16, 1), 1, 5e9),
        ("a.csv", "freq[Hz];re:Trc1_S21;im:Trc1_S21;\n1e9;1;2;\n3e9;1;2;\n", (1, 2), 1 + 2j, 2e9),
        ("a.csv", "freq[GHz];db:Trc1_S21;ang:Trc1_S21\n1;20;90\n", (1, 1), 10j, 1e9),
        ("a.csv", "Freq(Hz),S11(DB),S11(DEG),S21(MAG),S21(DEG)\n1e9,0,0,2,90\n", (1, 1), 2j, 1e9),
    ],
)
def test_a_sweep_gives_tones_or_at_zero_span_repeats(
    tmp_path, name, text, shape, value, frequency_hz
):
    (tmp_path / name).write_text(text)
    (tmp_path / "index.csv").write_text(f"file,pattern\n{name},{HEX[0]}\n")
    found = read(tmp_path)
    assert (found.response.shape[:2], found.layout.frequency_hz) == (shape, frequency_hz)
    assert np.allclose(found.response, value)


def test_angles_beside_arrays_and_in_own_files_are_kept(tmp_path):
    arrays = {"codes": np.tile(CODES, (3, 1, 1, 1)), "power_dbm": LEVELS.ravel()}
    np.savez(path := tmp_path / "m.npz", rxAngle=np.repeat(ANGLES, N), **arrays)
    with pytest.raises(InputError, match="column rxAngle takes 3 values"):
        read(path)
    assert np.allclose(dbm(read(path, where="rxAngle=0")), LEVELS[1])
    read(path, moving="receiver").save(own := tmp_path / "m.h5")
    assert is_the_sweep(read(own))
    assert read(own).provenance["moving"] == "receiver"
    assert np.allclose(dbm(read(own, where="azimuth_deg=0")), LEVELS[1])
    exported = read(export_touchstone(read(own).rows(slice(N - 1, N + 1)), tmp_path / "out").parent)
    assert (exported.at["azimuth_deg"].tolist(), exported.provenance["moving"]) == (
        [-30, 0],
        "receiver",
    )


def cell_array(items):
    cells = np.empty(len(items), object)
    for index, item in enumerate(items):
        cells[index] = item
    return cells


def save_v73(path, variables):
    def put(group, name, value):
        if isinstance(value, dict):
            item, kind = group.create_group(name), "struct"
            for key, child in value.items():
                put(item, key, child)
        elif isinstance(value, str):
            item, kind = group.create_dataset(name, data=np.uint16([[*map(ord, value)]]).T), "char"
        elif value.dtype == object:
            kept = group.file.require_group("#refs#")
            links = [[put(kept, str(len(kept)), child).ref] for child in value]
            item, kind = group.create_dataset(name, data=links, dtype=h5py.ref_dtype), "cell"
        else:
            item, kind = group.create_dataset(name, data=np.atleast_2d(value).T), "double"
        item.attrs["MATLAB_class"] = np.bytes_(kind)
        return item

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(file, name, value)


@pytest.mark.parametrize("save", [lambda *given: savemat(*given, do_compression=True), save_v73])
@pytest.mark.parametrize(
    "patterns", [cell_array(CODES[:, 0]), CODES[:, 0].transpose(1, 2, 0), cell_array(HEX)]
)
def test_matlab_structs(tmp_path, save, patterns):
    phases = np.array([10.0, 90, -170])
    results = cell_array([{"logmagDataPoints": row, "phaseDataPoints": phases} for row in LEVELS.T])
    variables = {
        "patterns": {"rand": patterns, "best": cell_array(CODES[:2, 0])},
        "results": {"rand": results, "best": results[:2]},
        "freqPoints": np.array([5.4e9, 5.5e9, 5.6e9]),
    }
    save(path := tmp_path / "m.mat", variables)
    with pytest.raises(InputError, match=r"the sets (rand, best|best, rand);.*--where set="):
        read(path)
    found = read(path, where="set=rand")
    assert np.array_equal(found.codes["surface"], CODES)
    assert found.layout.tones_hz == (-1e8, 0, 1e8)
    assert np.allclose(
        found.response[..., 0, 0], 10 ** (LEVELS.T / 20) * np.exp(1j * np.deg2rad(phases))
    )
    assert len(read(path, pattern_column="patterns.best")) == 2


def test_matlab_objects_beside_the_arrays_are_passed_over(tmp_path):
    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + b"\0" * (-len(content) % 8)

    # As MATLAB stores a string: class 17, no dimensions, three names and a uint32 matrix.
    inner = element(6, struct.pack("<II", 13, 0)) + element(5, struct.pack("<ii", 6, 1))
    inner += element(1, b"") + element(6, struct.pack("<6I", 0xDD000000, 2, 1, 1, 1, 1))
    names = b"".join(element(1, name) for name in (b"note", b"MCOS", b"string"))
    string = element(14, element(6, struct.pack("<II", 17, 0)) + names + element(14, inner))
    savemat(path := tmp_path / "m.mat", {"codes": CODES, "response": noise(N, 1)})
    content = path.read_bytes()
    path.write_bytes(content[:128] + string + content[128:])
    assert np.array_equal(read(path).response.ravel(), noise(N))


@settings(max_examples=50, deadline=None, derandomize=True, database=None, phases=[Phase.generate])
@given(
    st.permutations(range(4)),
    st.sampled_from([",.", ";.", ";,", "\t,", "|.", " ."]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["", "Büro, 3. Mai\n\n", "# pattern and power\n"]),
    st.booleans(),
)
def test_any_dialect_and_order_gives_one_log(
    tmp_path_factory, order, marks, encoding, title, header
):
    rows = [["time", "n", "Pattern", "Power(dBm)"]] * header
    rows += [
        ["12:00:01", str(n), HEX[n], f"{POWER_DBM[n]:.2f}".replace(".", marks[1])] for n in range(N)
    ]
    text = title + "".join(marks[0].join(row[i] for i in order) + "\r\n" for row in rows)
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_bytes(text.encode(encoding))
    found = read(path)
    assert np.array_equal(found.codes["surface"], CODES)
    assert np.allclose(dbm(found), POWER_DBM)
