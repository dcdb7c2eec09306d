"""The settings of a board's AD936x chips, through their IIO attributes."""

import math
import time
from typing import Any

from hil.common.errors import DeviceError, InputError

MIN_TX_GAIN_DB = -89.75
_AD9363_TOP_HZ = 3.8e9
_LO_TOLERANCE_HZ = 100.0  # the synthesisers step by a few hertz
_BANDWIDTH_HZ = (200_000, 40_000_000)
_TIMING_REGISTERS = (0x6, 0x7)  # the data interface's delays, which both chips must share
_SYNC_STEPS = 6
_TRACKING_S = 0.01  # for the receive correction to adapt to a new carrier
_SELF_TESTS_OFF = {"loopback": "0", "bist_prbs": "0", "bist_tone": "0 0 0 0"}
_AS_AD9364 = (
    "Set to act as an AD9364, it tunes from 0.07 to 6 GHz and has wider filters: log in to it "
    "with ssh and run `fw_setenv attr_name compatible; fw_setenv attr_val ad9364; fw_setenv "
    "compatible ad9364; reboot`. The chip then runs outside its specification, so its power and "
    "sensitivity there are not guaranteed"
)


class Chips:
    """Every AD936x in an IIO `context`. Channels are numbered chip by chip."""

    def __init__(self, name: str, context: Any) -> None:
        self._name = name
        devices = sorted(context.devices, key=lambda device: device.name or "")
        self._phys = [d for d in devices if (d.name or "").startswith("ad9361-phy")]
        cores = [d for d in devices if (d.name or "").startswith("cf-ad9361-dds-core")]
        gained = [c for phy in self._phys for c in phy.channels if "hardwaregain" in c.attrs]
        self.tx = [channel for channel in gained if channel.output]
        self.rx = [channel for channel in gained if not channel.output]
        self._tones = [c for core in cores for c in core.channels if c.id.startswith("altvoltage")]
        # Only a Pluto's cores have this attribute, and can divide the sample rate by 8.
        self._dividers = [
            c
            for core in devices
            if (core.name or "").startswith("cf-ad9361")
            for c in core.channels
            if c.id == "voltage0" and "sampling_frequency_available" in c.attrs
        ]
        self._rx_los = [phy.find_channel("altvoltage0", True) for phy in self._phys]
        self._tx_los = [phy.find_channel("altvoltage1", True) for phy in self._phys]

    def __len__(self) -> int:
        return len(self._phys)

    def set_tx_gain(self, gain_db: float, channels: int | None = None) -> None:
        _set(self.tx[:channels], "hardwaregain", gain_db)

    def silence_tones(self) -> None:
        """Zero the tone generators, which feed the DACs whenever no buffer does."""
        _set(self._tones, "scale", 0)

    def power_tx_los(self, channels: int) -> None:
        """Run the transmit oscillators that the first `channels` need, and no others."""
        needed = self._chips_for(channels)
        _set(self._tx_los[needed:], "powerdown", 1)
        _set(self._tx_los[:needed], "powerdown", 0)

    def reset(self) -> None:
        """Stop the automatic calibrations, and undo whatever another program may have left."""
        for phy in self._phys:
            phy.attrs["ensm_mode"].value = "fdd"
            # Otherwise each new filter, rate or carrier sends tones, even with the oscillator off.
            phy.attrs["calib_mode"].value = "manual_tx_quad"
            if not phy.attrs["calib_mode"].value.startswith("manual_tx_quad"):
                raise DeviceError(
                    f"{self._name}: this radio cannot turn off its calibration tones; "
                    "update its firmware"
                )
            for test, off in _SELF_TESTS_OFF.items():
                phy.debug_attrs[test].value = off
        _set(self._rx_los, "powerdown", 0)
        # The AGC would level out the very change that a surface makes.
        _set(self.rx, "gain_control_mode", "manual")
        for core in self._dividers:
            _set([core], "sampling_frequency", round(max(_offered(core, "sampling_frequency"))))

    def set_bandwidth(self, rate_hz: float) -> None:
        """Fit the analog filters to `rate_hz`."""
        low, high = _BANDWIDTH_HZ
        wanted_hz = min(max(round(rate_hz), low), high)
        _set(self.rx + self.tx, "rf_bandwidth", wanted_hz)
        # An AD9363 advertises 56 MHz, and clamps what it is given without an error.
        if (held_hz := int(self.rx[0].attrs["rf_bandwidth"].value)) < wanted_hz:
            raise DeviceError(
                f"{self._name}: this radio's filters pass at most {held_hz / 1e6:g} MHz, as a "
                f"stock Pluto's (AD9363) do; lower sample_rate_hz to {held_hz / 1e6:g}e6. "
                f"{_AS_AD9364}"
            )

    def check_rate(self, rate_hz: float) -> None:
        """Explain a rate past the board's limit. Call with the FIR off, since it lowers that."""
        if rate_hz > (high := _limits(self.rx[0], "sampling_frequency")[1]):
            raise DeviceError(
                f"{self._name}: this radio takes at most {high / 1e6:g} MS/s, as a Pluto does with "
                "its second channel enabled (mode 2r2t); lower sample_rate_hz"
            )

    def calibrate_tx(self, channels: int) -> None:
        """Calibrate the chips of the first `channels`. Each sends a short tone at its carrier."""
        _set(self._phys[: self._chips_for(channels)], "calib_mode", "tx_quad")

    def freeze_rx_tracking(self) -> None:
        """Let the receive quadrature correction adapt to the carrier, and then hold it.

        Left running, it would turn the phase between one capture and the next.
        """
        _set(self.rx, "quadrature_tracking_en", 1)
        time.sleep(_TRACKING_S)
        _set(self.rx, "quadrature_tracking_en", 0)

    def restore_calibrations(self) -> None:
        """Make them automatic again, as other programs expect. This starts no transmit one."""
        _set(self._phys, "calib_mode", "auto")
        _set(self.rx, "quadrature_tracking_en", 1)

    def kept_settings(self) -> bool:
        """Whether `reset` still holds. A board powers up with its AGC on."""
        return all(channel.attrs["gain_control_mode"].value == "manual" for channel in self.rx)

    def synchronise(self) -> None:
        """Align the sample clocks of two chips. pyadi-iio skips this without an optional module."""
        first, second = self._phys
        for register in _TIMING_REGISTERS:
            second.reg_write(register, first.reg_read(register))
        _set(self._phys, "ensm_mode", "alert")
        for step in range(_SYNC_STEPS):
            for phy in (second, first):  # the first chip drives the sync pulse
                (phy.debug_attrs | phy.attrs)["multichip_sync"].value = str(step)
            time.sleep(0.001)
        _set(self._phys, "ensm_mode", "fdd")

    def tune(self, frequency_hz: float) -> None:
        low, high = _limits(self._rx_los[0], "frequency")
        if not low <= frequency_hz <= high:
            raise self._out_of_range(frequency_hz, low, high)
        _set(self._rx_los + self._tx_los, "frequency", round(frequency_hz))
        for oscillator in self._rx_los + self._tx_los:
            self._confirm(oscillator, "frequency", frequency_hz, _LO_TOLERANCE_HZ)

    def set_rx_gain(self, gain_db: int, channels: int) -> None:
        """Call after `tune`: each band has its own table of gains."""
        for channel in self.rx[:channels]:
            low, high = _limits(channel, "hardwaregain")
            if not low <= gain_db <= high:
                raise InputError(
                    f"{self._name}: rx_gain_db is {gain_db}, but at this frequency the receiver "
                    f"takes {low:g} to {high:g}"
                )
            _set([channel], "hardwaregain", gain_db)
            self._confirm(channel, "hardwaregain", gain_db, 0.5)

    def _chips_for(self, channels: int) -> int:
        return channels and math.ceil(channels * len(self) / len(self.tx))

    def _confirm(self, channel: Any, attribute: str, wanted: float, tolerance: float) -> None:
        held = channel.attrs[attribute].value
        if abs(float(held.split()[0]) - wanted) > tolerance:
            raise DeviceError(
                f"{self._name}: {attribute} of {channel.name or channel.id} was set to "
                f"{wanted:.12g}, but reads back as {held}"
            )

    def _out_of_range(self, frequency_hz: float, low: float, high: float) -> DeviceError:
        message = (
            f"{self._name}: cannot tune to {frequency_hz / 1e9:g} GHz, because this radio covers "
            f"{low / 1e9:g} to {high / 1e9:g} GHz"
        )
        if high == _AD9363_TOP_HZ:
            message += f", as a stock Pluto (AD9363) does. {_AS_AD9364}"
        return DeviceError(message)


def _set(holders: list[Any], attribute: str, value: object) -> None:
    for holder in holders:
        holder.attrs[attribute].value = str(value)


def _offered(channel: Any, attribute: str) -> list[float]:
    words = channel.attrs[f"{attribute}_available"].value.strip("[] ").split()
    return [float(word) for word in words]


def _limits(channel: Any, attribute: str) -> tuple[float, float]:
    low, _, high = _offered(channel, attribute)
    return low, high
