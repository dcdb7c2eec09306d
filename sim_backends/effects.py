"""The `[simulation]` table: every impairment and its size. The defaults are a bad day in a lab."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from hil.common.errors import InputError
from hil.common.settings import PathText, Settings

# Wide enough to turn an effect off or make it ruinous, and narrow enough to stay finite.
Level = Annotated[float, Field(ge=-400, le=200)]  # dB
Spread = Annotated[float, Field(ge=0, le=60)]  # dB
Loss = Annotated[float, Field(ge=0, le=400)]  # dB


class RoomEffects(Settings):
    """Propagation between antennas and surfaces."""

    position_error_m: float = Field(0.01, ge=0, le=10)  # rms, each antenna and axis
    path_loss_exponent: float = Field(2.0, ge=1, le=6)  # beyond the first metre
    direct_loss_db: Loss = 40.0  # antenna patterns and absorber on the direct path
    ricean_k_db: float = Field(6.0, ge=-100, le=200)
    clusters: int = Field(4, ge=0, le=256)
    rays_per_cluster: int = Field(6, ge=1, le=64)
    cluster_decay_s: float = Field(30e-9, gt=0, le=1e-6)
    ray_decay_s: float = Field(10e-9, gt=0, le=1e-6)
    angle_spread_deg: NonNegativeFloat = 15.0
    drift_deg_per_min: NonNegativeFloat = 1.0  # rms turn of each ray's phase
    max_age_s: NonNegativeFloat = 180.0  # each opening finds the room up to this much older
    moved_scatterers: NonNegativeInt = 0  # this many clusters, strongest first, stand elsewhere
    move_after_s: NonNegativeFloat = 0.0  # from this long after the opening


class SurfaceEffects(Settings):
    """Faults of each surface. Errors are rms, and independent by cell and by state."""

    cell_phase_deg: NonNegativeFloat = 10.0
    cell_gain_db: Spread = 1.0
    state_phase_deg: NonNegativeFloat = 10.0
    state_gain_db: Spread = 1.0
    true_cell_table: PathText | None = None  # what the cells do, if the bench file is wrong
    stuck_fraction: float = Field(0.02, ge=0, le=1)
    coupling: Literal["near", "dense"] = "near"
    coupling_norm: float = Field(0.2, ge=0, le=0.9)  # the largest singular value
    coupling_spread: NonNegativeFloat = 0.1  # how far pairs at one offset differ, relative rms
    gap_error: float = Field(0.05, ge=0, le=0.5)  # every gap is this fraction too long or short
    offset_error: NonNegativeFloat = 0.1  # sideways shift of each layer, rms in pitches
    tilt_deg: NonNegativeFloat = 0.05
    activation: Literal["saturating"] | None = None  # of every layer of a stack but the first
    activation_dbm: Level = -50.0  # the power on one cell at which it passes half
    settling_s: NonNegativeFloat = 100e-6  # time constant
    write_s: NonNegativeFloat = 0.006

    @model_validator(mode="after")
    def _level_has_a_law(self) -> Self:
        if self.activation is None and self.changed("activation_dbm"):
            raise InputError('activation_dbm needs activation = "saturating"')
        return self


class RadioEffects(Settings):
    """Faults of the radios."""

    carrier_offset_hz: float = 1.5  # between the synthesisers of one device
    clock_error_ppm: float = 3.0  # between the oscillators of two devices
    phase_noise_deg: NonNegativeFloat = 1.0  # rms, within the loop bandwidth
    phase_noise_bandwidth_hz: PositiveFloat = 20e3
    phase_walk_deg: NonNegativeFloat = 1.0  # rms after one second
    random_phase: bool = True  # each chain's, at every opening and retune
    chain_gain_db: Spread = 0.5
    random_delay: bool = True
    latency_s: NonNegativeFloat = 0.001  # before each capture, give or take a tenth
    dc_offset_dbfs: Level = -45.0
    iq_gain_db: Level = 0.2
    iq_phase_deg: float = 1.0
    leakage_db: Level = -70.0  # from each transmit port to each receive port
    converter_bits: int = Field(12, ge=2, le=32)
    noise_figure_db: Level = 8.0
    lost_fraction: float = Field(0.002, ge=0, le=1)  # captures that hold noise alone


class AnalyzerEffects(Settings):
    """Faults of an analyzer. Its cables are not the radio's."""

    cable_gain_db: Spread = 1.0
    cable_delay_s: NonNegativeFloat = 10e-9
    noise_db: Level = -100.0  # in each transmission value
    power_dbm: Level = -10.0  # of its source; only nonlinear cells notice it
    sweep_s: NonNegativeFloat = 0.005


class MeterEffects(Settings):
    """Faults of a power meter, and what it hears on a bench with no source."""

    floor_dbm: Level = -100.0  # added to every reading, in power
    noise_db: Spread = 0.1  # rms, of each reading
    reading_s: NonNegativeFloat = 0.02
    foreign_power_dbm: Level = -10.0  # of the transmitter that is not ours


class PositionerEffects(Settings):
    """The time that a move takes."""

    speed_deg_per_s: PositiveFloat = 10.0
    settle_s: NonNegativeFloat = 0.5


class Effects(Settings):
    """The whole table. `seed` fixes the truth: the room, the cells and the radios' faults."""

    seed: NonNegativeInt = 0
    twin: PathText | None = None  # a run folder, whose twin the bench lends as the room
    twin_loss_db: Loss = 50.0  # of the part of its response that random patterns move
    room: RoomEffects = RoomEffects()
    surface: SurfaceEffects = SurfaceEffects()
    radio: RadioEffects = RadioEffects()
    analyzer: AnalyzerEffects = AnalyzerEffects()
    meter: MeterEffects = MeterEffects()
    positioner: PositionerEffects = PositionerEffects()
