"""The settings of a board's AD936x chips, through their IIO attributes."""

import time
from typing import Any

from drivers.errors import DeviceError, InputError

MIN_TX_GAIN_DB = -89.75
_AD9363_TOP_HZ = 3.8e9
_LO_TOLERANCE_HZ = 100.0  # the synthesisers step by a few hertz
_BANDWIDTH_HZ = (200_000, 40_000_000)
_TIMING_REGISTERS = (0x6, 0x7)  # the data interface's delays, which both chips must share
_SYNC_STEPS = 6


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
        self._rx_los = [phy.find_channel("altvoltage0", True) for phy in self._phys]
        self._tx_los = [phy.find_channel("altvoltage1", True) for phy in self._phys]

    def __len__(self) -> int:
        return len(self._phys)

    def set_tx_gain(self, gain_db: float, channels: int | None = None) -> None:
        _set(self.tx[:channels], "hardwaregain", gain_db)

    def silence_tones(self) -> None:
        """Zero the tone generators, which feed the DACs whenever no buffer does."""
        _set(self._tones, "scale", 0)

    def power_tx_lo(self, on: bool) -> None:
        _set(self._tx_los, "powerdown", int(not on))

    def reset(self, rate_hz: float) -> None:
        """Undo whatever another program may have left, and fit the filters to `rate_hz`."""
        for phy in self._phys:
            phy.debug_attrs["loopback"].value = "0"
            phy.attrs["ensm_mode"].value = "fdd"
        _set(self._rx_los + self._tx_los, "powerdown", 0)
        # The AGC would level out the very change that a surface makes.
        _set(self.rx, "gain_control_mode", "manual")
        # This loop turns the phase as it adapts. The link keeps its tones clear of their images.
        _set(self.rx, "quadrature_tracking_en", 0)
        low, high = _BANDWIDTH_HZ
        _set(self.rx + self.tx, "rf_bandwidth", min(max(round(rate_hz), low), high))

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
            message += (
                ", as a stock Pluto (AD9363) does. Set to act as an AD9364, it tunes from 0.07 to "
                "6 GHz: log in to it with ssh and run `fw_setenv attr_name compatible; fw_setenv "
                "attr_val ad9364; fw_setenv compatible ad9364; reboot`. The chip then runs outside "
                "its specification, so its power and sensitivity there are not guaranteed"
            )
        return DeviceError(message)


def _set(holders: list[Any], attribute: str, value: object) -> None:
    for holder in holders:
        holder.attrs[attribute].value = str(value)


def _limits(channel: Any, attribute: str) -> tuple[float, float]:
    low, _, high = channel.attrs[f"{attribute}_available"].value.strip("[] ").split()
    return float(low), float(high)
