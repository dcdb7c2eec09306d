"""One hop of a room: a line of sight plus Saleh-Valenzuela clusters of rays."""

from dataclasses import dataclass

import numpy as np

from hil.common.seeds import complex_normal, stream
from hil.common.units import SPEED_OF_LIGHT_M_S
from hil.sim_backends.effects import RoomEffects

_MAX_DECAYS = 4.0  # later rays are too weak to matter


@dataclass(frozen=True)
class _Rays:
    gain: np.ndarray  # [rays]
    delay_s: np.ndarray  # [rays]
    drift_rad_s: np.ndarray  # [rays]
    arrival: np.ndarray  # [sinks, rays]
    departure: np.ndarray  # [rays, sources]


class Hop:
    """The Ricean channel from `sources_m` `[m, 3]` to `sinks_m` `[n, 3]`.

    `amplitude_at_1m` `[n, m]` is the line of sight's gain before spreading. `key` names the hop's
    random streams.
    """

    def __init__(
        self,
        sources_m: np.ndarray,
        sinks_m: np.ndarray,
        amplitude_at_1m: np.ndarray,
        frequency_hz: float,
        effects: RoomEffects,
        seed: int,
        key: str,
    ) -> None:
        self._ends_m = sources_m, sinks_m
        self._frequency_hz = frequency_hz
        self._effects = effects
        distance_m = np.linalg.norm(sinks_m[:, None] - sources_m, axis=-1)
        beyond = np.maximum(distance_m, 1.0) ** (1 - effects.path_loss_exponent / 2)
        amplitude = amplitude_at_1m * beyond / distance_m
        scattered = 1 / (1 + 10 ** (effects.ricean_k_db / 10)) if effects.clusters else 0.0
        self._sight = amplitude * np.sqrt(1 - scattered)
        self._sight_delay_s = distance_m / SPEED_OF_LIGHT_M_S
        self._sight_by_band: dict[bytes, np.ndarray] = {}
        level = np.sqrt(np.mean(amplitude**2) * scattered)
        rays, moved = self._draw(seed, key, level, 0), effects.moved_scatterers
        self._rays = {False: rays, True: self._draw(seed, key, level, moved) if moved else rays}

    @property
    def max_delay_s(self) -> float:
        """The latest arrival."""
        late = [rays.delay_s.max(initial=0.0) for rays in self._rays.values()]
        return float(max(self._sight_delay_s.max(), *late))

    def response(self, offsets_hz: np.ndarray, age_s: float, moved: bool) -> np.ndarray:
        """Complex `[f, sinks, sources]` at `offsets_hz` from the carrier."""
        sight, rays, weights = self._parts(offsets_hz, age_s, moved)
        return sight + rays.arrival @ (weights * rays.departure)

    def carry(
        self, field: np.ndarray, offsets_hz: np.ndarray, age_s: float, moved: bool
    ) -> np.ndarray:
        """`response` times `field` `[f, sources, n]`, without forming a large matrix anew."""
        sight, rays, weights = self._parts(offsets_hz, age_s, moved)
        return sight @ field + rays.arrival @ (weights * (rays.departure @ field))

    def _parts(
        self, offsets_hz: np.ndarray, age_s: float, moved: bool
    ) -> tuple[np.ndarray, _Rays, np.ndarray]:
        """The line of sight, the rays, and their weights `[f, rays, 1]`."""
        band = offsets_hz.tobytes()
        if band not in self._sight_by_band:
            cycles = (self._frequency_hz + offsets_hz)[:, None, None] * self._sight_delay_s
            self._sight_by_band[band] = self._sight * np.exp(-2j * np.pi * cycles)
        rays = self._rays[moved]
        phase = rays.drift_rad_s * age_s - 2 * np.pi * np.outer(offsets_hz, rays.delay_s)
        weights = rays.gain * np.exp(1j * phase)
        return self._sight_by_band[band], rays, weights[..., None]

    def _draw(self, seed: int, key: str, level: float, moved: int) -> _Rays:
        effects, count = self._effects, self._effects.rays_per_cluster
        shape = (effects.clusters, count)
        timing = stream(seed, key, "delays")
        # Poisson arrivals are uniform over a window once their number is fixed.
        cluster = np.sort(timing.uniform(0, _MAX_DECAYS, (effects.clusters, 1)), axis=0)
        ray = np.sort(timing.uniform(0, _MAX_DECAYS, shape), axis=1)
        power = np.exp(-cluster - ray)
        delay_s = cluster * effects.cluster_decay_s + ray * effects.ray_decay_s
        gain, directions = np.empty(shape, complex), np.empty((2, *shape, 3))
        for index in range(effects.clusters):
            rng = stream(seed, key, "cluster", index, index < moved)
            gain[index] = complex_normal(rng, count) * np.sqrt(power[index] / power.sum())
            centre = _unit(rng.standard_normal((2, 1, 3)))
            spread = rng.laplace(0, np.deg2rad(effects.angle_spread_deg) / 2**0.5, (2, count, 3))
            directions[:, index] = _unit(centre + spread)
        wavenumber = 2 * np.pi * self._frequency_hz / SPEED_OF_LIGHT_M_S
        departure, arrival = (
            np.exp(1j * wavenumber * end_m @ direction.reshape(-1, 3).T)
            for end_m, direction in zip(self._ends_m, directions, strict=True)
        )
        drift_rad_s = np.deg2rad(effects.drift_deg_per_min) / 60 * timing.standard_normal(gain.size)
        delay_s = delay_s.ravel() + self._sight_delay_s.mean()
        return _Rays(level * gain.ravel(), delay_s, drift_rad_s, arrival, departure.T)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
