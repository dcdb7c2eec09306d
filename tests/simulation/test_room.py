"""The room and the surfaces, against closed forms and torchoptics."""

import numpy as np
import pytest
import torch
import torchoptics

from hil import config
from hil.bench import Bench
from hil.common.seeds import complex_normal
from hil.drivers.specs import SurfaceSettings
from hil.sim_backends.effects import RoomEffects, SurfaceEffects
from hil.sim_backends.metasurface import Metasurface
from hil.sim_backends.paths import Hop
from tests.simulation import rig
from tests.simulation.rig import CARRIER_HZ, WAVELENGTH_M, clean, error_db, world, zeros

CARRIER = np.zeros(1)
WAVENUMBER = 2 * np.pi / WAVELENGTH_M


def surface(effects=(), **keys):
    spec = SurfaceSettings(**{"rows": 8, "cols": 8, "bits": 2} | keys).spec(CARRIER_HZ, None)
    faults = SurfaceEffects(**rig.OFF["surface"] | dict(effects))
    return Metasurface(spec, np.array(spec.table), CARRIER_HZ, faults, 0, "ris")


def random_codes(cells, seed=0):
    return np.random.default_rng(seed).integers(cells.spec.levels, size=cells.spec.shape)


def matrix(cells, codes):
    return cells.scatter(codes, np.eye(cells.spec.cells)[None] + 0j, CARRIER)[0]


def hop(seed, **effects):
    ends_m = np.zeros((1, 3)), np.array([[1.0, 0, 0]])
    return Hop(*ends_m, np.ones((1, 1)), CARRIER_HZ, RoomEffects(**effects), seed, "hop")


@pytest.mark.parametrize(("distance_m", "exponent"), [(0.5, 2), (4, 2), (0.5, 3), (4, 3)])
def test_the_direct_path_obeys_friis(distance_m, exponent):
    # In the surface's own plane, the antennas do not light it.
    bench = clean(
        {
            "antennas": {"tx_m": [[0, 1, 0]], "rx_m": [[0, 1 + distance_m, 0]], "gain_dbi": 6},
            "simulation.room.direct_loss_db": 7,
            "simulation.room.path_loss_exponent": exponent,
        }
    )
    value = world(bench).room.response(zeros(bench), CARRIER).item()
    loss_db = 20 * np.log10(4 * np.pi * distance_m / WAVELENGTH_M)
    loss_db += 10 * (exponent - 2) * np.log10(max(distance_m, 1))
    expected = 10 ** ((12 - 7 - loss_db) / 20) * np.exp(-1j * WAVENUMBER * distance_m)
    assert value == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(("side", "angle_deg"), [(2, 0), (8, 0), (8, 50)])
def test_a_uniform_surface_reflects_like_a_plate(side, angle_deg):
    cos, sin = np.cos(np.deg2rad(angle_deg)), np.sin(np.deg2rad(angle_deg))
    ends = {"tx_m": [[30 * cos, -30 * sin, 0]], "rx_m": [[50 * cos, 50 * sin, 0]], "gain_dbi": 10}
    bench = clean({"antennas": ends, "surfaces.ris.rows": side, "surfaces.ris.cols": side})
    area_m2 = (side * WAVELENGTH_M / 2) ** 2
    cross_section_m2 = 4 * np.pi * (area_m2 * cos / WAVELENGTH_M) ** 2
    radar = 10 * 10 * WAVELENGTH_M**2 * cross_section_m2 / ((4 * np.pi) ** 3 * (30 * 50) ** 2)
    value = world(bench).room.response(zeros(bench), CARRIER).item()
    assert abs(value) ** 2 == pytest.approx(radar, rel=0.005)


def test_a_stack_diffracts_as_torchoptics_does():
    cells = surface(layers=3, gap_m=0.15)
    codes, field = random_codes(cells), complex_normal(np.random.default_rng(1), 8, 8)
    mine = cells.scatter(codes, field.reshape(1, -1, 1), CARRIER).reshape(8, 8)
    wave = field
    for layer, pattern in enumerate(codes):
        if layer:  # torchoptics writes a delay as exp(+jkr)
            source = torchoptics.Field(
                torch.tensor(wave.conj()), wavelength=WAVELENGTH_M, spacing=WAVELENGTH_M / 2
            )
            wave = source.propagate_to_z(0.15, propagation_method="DIM").data.numpy().conj()
        wave = wave * 1j**pattern
    assert error_db(mine, wave) < -80


@pytest.mark.parametrize("gap_m", [0.002, 0.01, 0.05, 0.3])
def test_a_stack_of_lossless_cells_never_gains_power(gap_m):
    cells = surface({"gap_error": 0.05, "offset_error": 0.1}, layers=3, gap_m=gap_m)
    assert np.linalg.norm(matrix(cells, random_codes(cells)), 2) <= 1 + 1e-9


@pytest.mark.parametrize("kind", ["near", "dense"])
@pytest.mark.parametrize("norm", [0.2, 0.8])
def test_coupling_is_reciprocal_and_sums_every_order(kind, norm):
    cells = surface({"coupling": kind, "coupling_norm": norm})
    codes, field = random_codes(cells), 1e-4 * complex_normal(np.random.default_rng(1), 64, 2)
    exact = np.linalg.inv(np.diag(1j ** -codes.ravel()) - cells.coupling[0])
    assert np.linalg.norm(cells.coupling[0], 2) == pytest.approx(norm)
    np.testing.assert_allclose(exact, exact.T, atol=1e-12)
    assert error_db(cells.scatter(codes, field[None], CARRIER)[0], exact @ field) < -115


@pytest.mark.parametrize("k_db", [-6, 6])
def test_the_ricean_factor_splits_unit_power(k_db):
    hops = (hop(seed, ricean_k_db=k_db, clusters=2) for seed in range(600))
    draws = np.array([one.response(CARRIER, 0, False).item() for one in hops])
    assert 10 * np.log10(abs(draws.mean()) ** 2 / draws.var()) == pytest.approx(k_db, abs=1.2)
    assert np.mean(np.abs(draws) ** 2) == pytest.approx(1, rel=0.12)


def test_rays_make_the_channel_selective_over_the_inverse_of_their_delays():
    offsets_hz = np.array([0, 1e5, 1e8])
    draws = [hop(seed, ricean_k_db=-100).response(offsets_hz, 0, False) for seed in range(150)]
    alike = np.abs(np.corrcoef(np.reshape(draws, (-1, 3)).T)[0])
    assert alike[1] > 0.99
    assert alike[2] < 0.25
    np.testing.assert_allclose(np.abs(hop(0, clusters=0).response(offsets_hz, 0, False)), 1)


def test_rays_drift_at_the_stated_rate():
    hops = [hop(seed, ricean_k_db=-100, drift_deg_per_min=2) for seed in range(150)]
    early, late = (np.array([h.response(CARRIER, age, False) for h in hops]) for age in (0, 60))
    assert error_db(late, early) == pytest.approx(20 * np.log10(np.deg2rad(2)), abs=1.5)


@pytest.mark.parametrize("preset", [n for n in config.presets("bench") if n.startswith("sim-")])
def test_every_preset_is_a_bad_day(preset):
    truth = world(Bench(preset))
    effects = truth.effects.surface
    assert min(effects.cell_phase_deg, effects.state_phase_deg) >= 10
    assert min(effects.cell_gain_db, effects.state_gain_db) >= 1
    assert truth.effects.room.clusters
    for table, keys in rig.OFF.items():
        assert all(getattr(getattr(truth.effects, table), k) != off for k, off in keys.items())
    for cells in truth.room.surfaces.values():
        errors = (cells.loads / np.array(cells.spec.table))[~cells.stuck]
        assert np.angle(errors, deg=True).std() >= 10
        assert (20 * np.log10(np.abs(errors))).std() >= 1
        assert cells.stuck.mean() >= 0.02
        assert np.ptp(np.abs(cells.loads[cells.stuck]), axis=-1).max() == 0
        assert np.linalg.norm(cells.coupling, 2, axis=(1, 2)).min() >= 0.2 - 1e-9
        gaps_m = np.diff(cells.positions_m.mean(axis=1) @ cells.spec.axes()[0])
        assert all(abs(gap_m / cells.spec.gap_m - 1) >= 0.05 - 1e-9 for gap_m in gaps_m)


STACK = {"surfaces.ris.layers": 2, "surfaces.ris.gap_m": 0.05}
DEFAULTS = {"room": RoomEffects(), "surface": SurfaceEffects()}
STATIC = [
    (table, key)
    for table in DEFAULTS
    for key in rig.OFF[table]
    if key not in ("settling_s", "drift_deg_per_min")
]


@pytest.mark.parametrize(("table", "key"), STATIC)
def test_each_effect_acts_alone_and_the_seed_acts_only_through_effects(table, key):
    def response(changes):
        bench = clean(STACK | changes)
        codes = bench.layout.random_codes(1, np.random.default_rng(0))
        return world(bench).room.response({"ris": codes["ris"][0]}, CARRIER)

    on = response({f"simulation.{table}.{key}": getattr(DEFAULTS[table], key)})
    assert error_db(on, response({})) > -80
    assert error_db(response({"simulation.seed": 9}), response({})) < -200


def test_scatterers_move_when_told_to():
    bench = rig.bench({"simulation.room": {"moved_scatterers": 2, "move_after_s": 1}})
    truth, seen = world(bench), []
    for _ in range(3):
        seen.append(truth.response(CARRIER, 1, 1)[0])
        truth.clock.sleep(0.6)
    assert error_db(seen[1], seen[0]) < -50
    assert error_db(seen[2], seen[0]) > -25


def test_two_surfaces_add():
    def response(surfaces):
        bench = clean({"surfaces": surfaces})
        return world(bench).room.response(zeros(bench), CARRIER)

    one = rig.TABLES["surfaces"]["ris"]
    other = one | {"position_m": [0, 1, 0], "azimuth_deg": -30}
    both = response({"a": one, "b": other})
    assert error_db(both, response({"a": one}) + response({"b": other})) < -200


def test_a_foreseen_response_serves_only_its_own_codes_band_and_moment():
    truth = world(rig.bench({"simulation.room.max_age_s": 0}))

    def agrees(offsets_hz):
        fresh = truth.room.response(truth.codes, offsets_hz, truth.elapsed_s())
        return np.array_equal(truth.response(offsets_hz, 1, 1)[0], fresh)

    def latch():
        truth.latch("ris", truth.codes["ris"] + 1)

    for change in (lambda: None, latch, lambda: truth.clock.sleep(1)):
        assert agrees(CARRIER)
        truth.foresee()
        change()
        assert agrees(CARRIER)
    truth.foresee()
    assert agrees(CARRIER + 1e7)
