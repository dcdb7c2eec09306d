"""Cell tables as labs save them: by state, by frequency, and finer than 256 codes."""

from pathlib import Path

import numpy as np
import openpyxl
import pytest

from hil.bench import Bench
from hil.common.cells import read_cell_table, read_cells
from hil.common.errors import InputError
from hil.common.geometry import SurfaceSpec
from hil.common.layout import Layout
from hil.sim_backends.effects import SurfaceEffects
from hil.sim_backends.metasurface import Metasurface
from hil.sim_backends.room import true_cells

FILES = Path(__file__).with_name("files")
BENCH = Path(__file__).with_name("tied-bench.toml")


def polar(db, degrees):
    return 10 ** (np.array(db) / 20) * np.exp(1j * np.deg2rad(degrees))


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "cell.csv").write_text(text, encoding="utf-8")
        return tmp_path / "cell.csv"

    return save


@pytest.mark.parametrize(
    ("name", "right"),
    [
        ("cell-state.csv", polar(-1, [0, 90, 180, 270])),
        ("cell-gray.csv", polar(-1, [0, 90, 270, 180])),
        ("cell-freqs.csv", polar(-1, [5, 165])),
        ("cell-pct.csv", [0.87, -0.71]),
        ("cell-loss.csv", polar([-1.2, -3], [0, 180])),
        ("cell-cp1252-unitrow.csv", polar([-1.2, -0.8], [40, -135])),
        ("cell-degvalue.csv", polar([-1.2, -0.8], [40, -135])),
    ],
)
def test_each_saved_table_gives_its_values(name, right):
    assert np.allclose(read_cell_table(FILES / name, 5.45e9), right)


@pytest.mark.parametrize(
    "text",
    [
        "Diode state,re,im\nON,0,0.1\nOFF,1,0\n",
        "State,re,im\n2,0,0.1\n1,1,0\n",
        "State,re,im\nforward,1,0\nreverse,0,0.1\n",
        "PIN state,bits,re,im\n1,1,0,0.1\n0,1,1,0\n",
        "Control bits,re,im\n1,0,0.1\n0,1,0\n",
        "Code (decimal),re,im\n1,0,0.1\n0,1,0\n",
        "code,re,im\n0b1,0,0.1\n0b0,1,0\n",
        "Return loss (dB),Phase (deg)\n0,0\n-20,90\n",
        "Amplitude,Phase\n100%,0°\n10%,90°\n",
        "S11 (dB),S11 (deg)\n0,0\n-20,90\n",
        "Freq (MHz),re,im\n5480,1,0\n5480,0,0.1\n",
        "freq,re,im\n5e9,1,0\n6e9,1,0\n6e9,0,0.1\n5e9,0,0.1\n",
        "Bias (V),f_ghz,re,im\n9,6,1,0\n2,6,0,0.1\n2,5,0,0.1\n9,5,1,0\n",
    ],
)
def test_other_spellings_give_the_same_table(saved, text):
    assert np.allclose(read_cell_table(saved(text), 5.5e9), [1, 0.1j])


def test_a_workbook_gives_its_values(tmp_path):
    book = openpyxl.Workbook()
    heading = ["State", "Freq (GHz)", "Magnitude (dB)", "Phase (°)"]
    for row in (["Unit cell, rev. B"], [], heading, [1, 5.5, -0.8, -135], [0, 5.5, -1.2, 40]):
        book.active.append(row)
    book.save(tmp_path / "cell.xlsx")
    table = read_cell_table(tmp_path / "cell.xlsx", 5.5e9)
    assert np.allclose(table, polar([-1.2, -0.8], [40, -135]))


def test_binary_codes_survive_a_spreadsheet_that_dropped_their_zeros(saved):
    table = read_cell_table(saved("code,re,im\n0,1,0\n1,2,0\n11,4,0\n10,3,0\n"))
    assert table == (1, 2, 3, 4)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mag,phase_deg\n87,0\n71,180\n", "name it mag_pct"),
        ("loss,phase_deg\n1,0\n3,180\n", "name it loss_db"),
        ("loss_db,phase_deg\n1,0\n-3,180\n", "both signs"),
        ("state,re,im\n0,1,0\n1,0,1\n3,0,0\n", "none missing"),
        ("state,re,im\n0,1,0\n1,0,1\n0,0,0\n", "line 4: this state was given on line 2"),
        ("state,re,im\n0,1,0\n0.5,0,1\n", "line 3: state is '0.5'"),
        ("dac,re,im\n0,1,0\n70000,0,1\n", "0 to 65535"),
        ("code,dac,re,im\n0,5,1,0\n1,5,0,1\n", "one DAC word"),
        ("angle,mag,phase_deg\n0,1,0\n0,1,180\n30,1,9\n30,1,170\n", "angle varies"),
        ("freq,re,im\n5.5,1,0\n5.5,0,1\n", "give freq its unit"),
        ("f_ghz,code,re,im\n5,0,1,0\n5,1,0,1\n6,0,1,0\n", "6 GHz has 1 of the 2 states"),
        ("f_ghz,re,im\n5,1,0\n5,0,1\n5.4,1,0\n5.4,0,1\n", "at 5 to 5.4 GHz, so .* 5.5 GHz"),
        ("f_ghz,re,im\n3.5,1,0\n3.5,0,1\n", "at 3.5 GHz, so"),
    ],
)
def test_an_unclear_table_is_refused_with_its_cause(saved, text, cause):
    with pytest.raises(InputError, match=cause):
        read_cell_table(saved(text), 5.5e9)


def resonator(frequency_hz, delay_s):
    """Two states of a lossy resonant cell `[f, 2]`, behind a cable."""
    detuning = 12j * (frequency_hz[:, None] / [5.3e9, 5.7e9] - 1)
    cable = np.exp(-2j * np.pi * frequency_hz[:, None] * delay_s)
    return cable * (0.8 - 2 * detuning) / (1 + 2 * detuning)


def sweep(frequencies_hz, responses):
    rows = [
        f"{hz},{value.real},{value.imag}\n"
        for hz, states in zip(frequencies_hz, responses, strict=True)
        for value in states
    ]
    return "freq_hz,re,im\n" + "".join(rows)


@pytest.mark.parametrize("delay_s", [0, 5e-9, 8e-9])
def test_between_rows_a_resonant_cell_is_followed_round_the_circle(saved, delay_s):
    coarse_hz, fine_hz = np.linspace(5e9, 6e9, 21), np.linspace(5e9, 6e9, 201)
    cells = read_cells(saved(sweep(coarse_hz, resonator(coarse_hz, delay_s))))
    assert np.abs(cells.across(fine_hz) - resonator(fine_hz, delay_s)).max() < 0.01


def test_a_fine_table_keeps_the_states_that_differ(saved):
    """A varactor turns mostly within a narrow range, so evenly spaced words would leave gaps."""
    words = np.arange(4096)
    true = 0.9 * np.exp(2j * np.arctan((words - 1500) / 60))
    rows = "".join(f"{w},{v.real},{v.imag}\n" for w, v in zip(words, true, strict=True))
    cells = read_cells(saved("code,re,im\n" + rows)).reduced(256, None)
    assert len(cells) == 256
    assert np.allclose(cells.at(None), true[cells.dac_words])
    assert (np.diff(cells.dac_words) > 0).all()
    worst, of_even_words = (
        np.abs(true[:, None] - kept).min(1).max() for kept in (cells.at(None), true[::16])
    )
    assert worst < 2 * np.pi * 0.9 / 256 < of_even_words / 5


def test_a_twin_whose_codes_meant_other_words_is_refused():
    def layout(words):
        spec = SurfaceSpec(rows=1, cols=1, table=(1, -1), pitch_m=(1, 1), dac_words=words)
        return Layout(frequency_hz=5e9, tx=1, rx=1, surfaces={"ris": spec})

    with pytest.raises(InputError, match="other DAC words"):
        layout((0, 900)).require_same(layout((0, 800)), "the twin")


@pytest.mark.parametrize("coupling_norm", [0, 0.2, 0.7])
def test_simulated_cells_follow_the_table_across_the_band(coupling_norm):
    cells, effects = (
        read_cells(FILES / "cell-freqs.csv"),
        SurfaceEffects(coupling_norm=coupling_norm),
    )
    spec = SurfaceSpec(rows=6, cols=6, table=(1, -1), pitch_m=(0.03, 0.03))
    rng, offsets_hz = np.random.default_rng(0), np.array([-50e6, 0, 150e6])
    codes, field = spec.random_codes(1, rng)[0], rng.normal(size=(3, 36, 2))
    wide = Metasurface(spec, cells.at(5.5e9), 5.5e9, effects, 0, "ris", cells)
    found = wide.scatter(codes, field, offsets_hz)
    for tone, first_deg in enumerate([5, 0, -10]):  # the last tone lies beyond the table
        table = polar(-1, [first_deg, first_deg + 160])
        flat = Metasurface(spec, table, 5.5e9, effects, 0, "ris")
        assert np.allclose(found[tone], flat.scatter(codes, field, offsets_hz)[tone], atol=1e-4)


def test_a_bench_takes_the_table_at_its_frequency_and_its_room_the_whole_band():
    keys = {"surfaces.ris.cell_table": str(FILES / "cell-freqs.csv"), "bench.frequency_hz": 5.55e9}
    bench = Bench(BENCH, keys)
    assert np.allclose(bench.layout.surfaces["ris"].table, polar(-1, [-5, 155]))
    cells = bench.surfaces["ris"].world.room.surfaces["ris"]
    low, high = cells._loads_of(np.zeros((1, 4, 6), int), np.array([-50e6, 50e6]))[0]
    assert np.allclose(high / low, polar(0, -10))
    with pytest.raises(InputError, match=r"5\.4 to 5\.6 GHz"):
        Bench(BENCH, keys | {"bench.frequency_hz": 5.8e9})


def test_the_simulators_true_table_is_matched_by_dac_word(saved, tmp_path):
    (true := tmp_path / "true.csv").write_text("dac,re,im\n0,1,0\n400,2,0\n900,3,0\n", "utf-8")
    nominal = saved("dac,re,im\n900,1,0\n0,0,1\n")
    keys = {
        "surfaces.ris.cell_table": str(nominal),
        "simulation.surface.true_cell_table": str(true),
    }
    board = Bench(BENCH, keys).surfaces["ris"]
    assert true_cells(board.spec, board.world.effects, board.world.context).at(None).tolist() == [
        3,
        1,
    ]
