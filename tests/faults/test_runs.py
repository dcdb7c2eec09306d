"""A quick subset of `python -m benchmarks.faults`, and proof that its judge can say no."""

import itertools

import pytest

from benchmarks import faults
from benchmarks.fault_rigs import RIGS
from drivers.instruments.switch import VisaSwitch
from drivers.radios.connection import Connection
from drivers.surfaces.board import Board
from drivers.surfaces.template import TemplateBoard
from sim_backends.analyzer import SimAnalyzer
from tests.surfaces.rig import served

AMNESIA = {"emulation.ris.faults": {"reboot": [14], "on": "S"}}


def failures(outcome):
    return [key for key in faults.FAILURES if getattr(outcome, key)]


def radio(**keys):
    return {"emulation.sdr.faults": keys}


@pytest.mark.parametrize("seed", range(len(RIGS)))
def test_a_seeded_run_of_each_rig_ends_well(seed):
    outcome = faults.run(seed)
    assert outcome.struck
    assert not failures(outcome), outcome


def test_a_radio_survives_each_passing_fault_and_keeps_its_phase():
    at = {"garble": [40], "drop": [150], "late": [200], "split": [230], "unplug": [270]}
    outcome = faults.run(0, "template-query", radio(**at, overflow=[30], late_s=0.3, away_s=0.1))
    assert outcome.struck == dict.fromkeys([*at, "overflow"], 1)
    assert outcome.survived
    assert not failures(outcome), outcome


@pytest.mark.parametrize(
    ("rig", "changes", "cause"),
    [
        ("template-query", radio(reboot=[250]), "sdr: the radio at"),
        ("template-query", radio(overflow=1), "sdr: "),
        ("analyzer", {"emulation.vna.faults": {"reboot": [400]}}, "as by a restart"),
        ("remote", {"emulation.ris.faults": {"die": [20]}}, "ris: the node at"),
    ],
)
def test_a_lasting_fault_names_its_device(rig, changes, cause):
    outcome = faults.run(0, rig, changes)
    assert cause in outcome.error
    assert not failures(outcome), outcome


def test_a_board_that_is_still_booting_fails_the_check():
    with served("template", greeting="up\n", boot_s=0.3) as rig, rig.opened(boot_s=0) as board:
        board.write(rig.pattern(0))
        rig.emulator.reset()
        assert not board.check()
        assert (rig.cells == rig.pattern(0)).all()


def test_without_read_back_the_judge_finds_the_wrong_state(monkeypatch):
    assert not failures(faults.run(0, "template-query", AMNESIA))
    monkeypatch.setattr(TemplateBoard, "_verify", lambda *_: None)
    assert failures(faults.run(0, "template-query", AMNESIA)) == ["wrong"]


@pytest.mark.parametrize("checked", [True, False])
def test_a_switch_that_falls_back_before_a_sweep_is_noticed(checked, monkeypatch):
    sweep, sweeps = SimAnalyzer.sweep, itertools.count(1)

    def after_a_power_cut(analyzer, frequencies_hz):
        if next(sweeps) == 24:  # the last of four positions, for a probe
            analyzer.world.switches.update(dict.fromkeys(analyzer.world.switches, 0))
        return sweep(analyzer, frequencies_hz)

    monkeypatch.setattr(SimAnalyzer, "sweep", after_a_power_cut)
    if not checked:
        monkeypatch.setattr(VisaSwitch, "check", lambda _: True)
    assert failures(faults.run(0, "analyzer", {})) == ([] if checked else ["wrong"])


def test_the_judge_finds_a_transmitter_left_on(monkeypatch):
    monkeypatch.setattr(Connection, "shut_down", Connection.mute)
    monkeypatch.setattr(faults, "LEASE_S", 0.01)
    assert failures(faults.run(0, "template-query", {})) == ["left_on"]


def test_the_judge_finds_an_error_without_a_name(monkeypatch):
    monkeypatch.setattr(Board, "check", lambda _: 1 / 0)
    assert failures(faults.run(0, "template-query", {})) == ["unnamed"]
