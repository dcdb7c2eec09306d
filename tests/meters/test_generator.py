"""The signal generator's driver: what is on the air, seen from the emulated device."""

import pytest

from hil.common.errors import DeviceError
from hil.drivers.conformance import Subject, verify
from hil.drivers.instruments.generator import GENERATOR_DIALECTS
from hil.link.meter import MeterLink
from tests.meters.rig import CARRIER_HZ, served

TONE = "sources.tone"
each_dialect = pytest.mark.parametrize("dialect", GENERATOR_DIALECTS)


def on_the_air(rig):
    """Every (frequency, power) that the device radiates from now on."""
    emulator, device, seen = rig.emulators["tone"], rig.emulation.devices["tone"], set()
    apply = emulator.panel._changed

    def watched():
        apply()
        if device.radiating:
            seen.add((device.frequency_hz, device.power_dbm))

    emulator.panel._changed = watched
    return seen


@each_dialect
def test_conformance_with_only_the_files_tone_on_the_air(dialect):
    """The emulator starts on, sweeping, modulated and 20 dB too strong."""
    with served(tone={"dialect": dialect, "left_on": True}) as rig:
        assert rig.emulation.radiating
        seen = on_the_air(rig)
        subject = Subject(rig.driver(TONE), CARRIER_HZ, lambda: rig.emulation.radiating)
        assert "sends_a_tone" in verify(subject)
        assert seen == {(CARRIER_HZ, -10)}


@pytest.mark.parametrize("dialect", ["rs", "rigol"])
def test_a_level_out_of_range_or_an_offset_sends_nothing(dialect):
    with served(tone={"dialect": dialect}) as rig:
        seen = on_the_air(rig)
        with pytest.raises(DeviceError, match="range"):
            rig.driver(TONE, power_dbm=-140, retries=0).open()
        rig.emulators["tone"].panel.set("offset", -20)
        with rig.opened(TONE) as source, pytest.raises(DeviceError, match="offset of -20 dB"):
            source.transmit()
        assert not seen


def test_closing_reconnects_to_mute():
    with served() as rig:
        with rig.opened(TONE, timeout_s=0.2) as source:
            source.transmit()
            rig.emulators["tone"].drop_clients()
            assert rig.emulation.radiating
        assert not rig.emulation.radiating


def test_an_output_that_stays_on_is_reported():
    with served() as rig, rig.opened(TONE, retries=0) as source:
        source.transmit()
        rig.emulators["tone"].inject("ignore", "OUTP OFF")
        with pytest.raises(DeviceError, match="turn it off by hand"):
            source.mute()


@pytest.mark.parametrize("meddling", ["restart", "knob"])
def test_a_reading_is_retaken_if_the_tone_changed_during_it(meddling):
    with served() as rig, rig.opened(TONE) as source:
        emulator, meter = rig.emulators["tone"], rig.emulation.devices["ear"]
        events = [
            emulator.reboot if meddling == "restart" else lambda: emulator.panel.set("power", 0)
        ]

        class Disturbed:
            def read(self):
                while events:
                    events.pop()()
                return meter.read()

        link = MeterLink(Disturbed(), source, "tone", rig.emulation.world.clock, retries=1)
        assert abs(link.exchange().response.item()) ** 2 == pytest.approx(1e-5)


@pytest.mark.parametrize("dialect", ["keysight", "rs"])
def test_qcodes_drives_the_emulator(dialect):
    from qcodes.instrument_drivers.Keysight.Keysight_N5173B import KeysightN5173B
    from qcodes.instrument_drivers.rohde_schwarz.SGS100A import RohdeSchwarzSGS100A

    with served(tone={"dialect": dialect}) as rig:
        resource = rig.emulation.document.tables["sources"]["tone"]["resource"]
        driver = KeysightN5173B if dialect == "keysight" else RohdeSchwarzSGS100A
        peer = driver("generator", resource, visalib="@py")
        try:
            peer.frequency(5e9)
            peer.power(-17)
            (peer.rf_output if dialect == "keysight" else peer.status)("on")
            assert (peer.frequency(), peer.power()) == (5e9, -17)
            assert rig.emulation.radiating
            assert not rig.emulators["tone"].errors
        finally:
            peer.close()
