"""The affine model of a board that has had too few probes, with a few paths as its prior."""

import numpy as np
import torch

from hil.calibration.fitting.data import Data
from hil.calibration.models import Affine
from hil.calibration.paths.posterior import PathPosterior
from hil.calibration.paths.strongest import StrongestPath
from hil.calibration.paths.waves import Aperture, is_one_board, nominal_waves
from hil.common.layout import Layout
from hil.common.seeds import stream
from hil.common.threads import one_blas_thread

FEW_PATHS = "few paths"
_MAX_PORT_PAIRS = 4
_MAX_ROWS = 350
_FINDING_ROWS = 160  # enough to find a path that there is
_TONE_COMPONENTS, _LEAST_COMPONENT = 3, 0.03  # of the first one's power
_SWEEPS = 12


def suits(layout: Layout, rows: int, has_phase: bool) -> bool:
    """Whether the prior can add anything: the rows alone hardly determine each cell's weight."""
    few = rows <= min((1.25 if has_phase else 2.5) * layout.control_count, _MAX_ROWS)
    untied = all(spec.tied is None for spec in layout.surfaces.values())
    return few and untied and is_one_board(layout) and layout.tx * layout.rx <= _MAX_PORT_PAIRS


class FewPaths:
    """Fits `model` to complex data or, without `has_phase`, to magnitudes.

    Each port pair has its own paths. Its tones share them, through their principal components.
    """

    def __init__(self, layout: Layout, has_phase: bool, seed: int, device: torch.device) -> None:
        ((self._name, spec),) = layout.surfaces.items()
        self.model = Affine(layout).requires_grad_(False).to(device)
        self._aperture, self._has_phase = Aperture(spec, layout.wavelength_m), has_phase
        self._rng, self._nominal = stream(seed, FEW_PATHS), nominal_waves(layout)
        self._level = 0.0  # of the first data, in which unit the posteriors stay
        self._tone_axes: dict[tuple[int, ...], np.ndarray] = {}
        self._posteriors: dict[tuple[int, ...], PathPosterior] = {}

    def fit(self, data: Data) -> bool:
        """Whether `data` show a path. A later call, with more rows, starts from this one's fit."""
        codes = data.states[self._name].codes
        assert codes is not None
        level = self._level = self._level or float(data.level())
        flat = codes.flatten(1).cpu().numpy()
        response = data.response.cpu().numpy().astype(complex) / level
        response = response if self._has_phase else np.abs(response)
        terms = np.zeros((1 + self._aperture.cells, *response.shape[1:]), complex)
        with one_blas_thread():
            for rx, tx in np.ndindex(response.shape[2:]):
                pair, tones = (rx, tx), response[:, :, rx, tx]
                axes = self._tone_axes.setdefault(pair, self._principal_axes(tones))
                terms[0, :, rx, tx] = tones.mean(0) * self._has_phase
                for number, axis in enumerate(axes):
                    readings = (tones - tones.mean(0) * self._has_phase) @ axis.conj()
                    if (found := self._weights((*pair, number), flat, readings)) is not None:
                        terms[:, :, rx, tx] += np.outer(found, axis)
                    elif number == 0:
                        return False
        weights = terms[1:] / self._aperture.table_rms
        static = terms[0] - np.mean(self._aperture.spec.table) * weights.sum(0)
        self.model.scale.fill_(level)
        self.model.direct.copy_(torch.tensor(static))
        self.model.weights.copy_(torch.tensor(weights))
        return True

    def _principal_axes(self, tones: np.ndarray) -> np.ndarray:
        """Unit vectors `[components, tones]`. Magnitudes have one, their mean."""
        if not self._has_phase:
            return tones.mean(0, keepdims=True) / (np.linalg.norm(tones.mean(0)) + 1e-30)
        _, sizes, axes = np.linalg.svd(tones - tones.mean(0), full_matrices=False)
        return axes[sizes**2 >= _LEAST_COMPONENT * sizes[0] ** 2][:_TONE_COMPONENTS]

    def _weights(
        self, key: tuple[int, ...], codes: np.ndarray, readings: np.ndarray
    ) -> np.ndarray | None:
        """The static term and then the weights `[1 + cells]`, or None if no path shows."""
        sweeps = _SWEEPS // 2
        if key not in self._posteriors:
            nominal = None if self._nominal is None else self._nominal[key[:2]]
            strongest = StrongestPath(self._aperture, self._has_phase, nominal)
            for row, reading in zip(codes[:_FINDING_ROWS], readings, strict=False):
                strongest.add(row, reading)
            if not strongest.is_found(strongest.draw(self._rng)[0]):
                return None
            start, sweeps = strongest.best(), _SWEEPS
            self._posteriors[key] = PathPosterior(self._aperture, self._has_phase, start, self._rng)
        posterior = self._posteriors[key]
        posterior.update(self._aperture.values[codes], readings, sweeps)
        return np.append(posterior.static, posterior.weights)
