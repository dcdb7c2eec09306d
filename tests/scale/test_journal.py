"""The journal keeps every whole probe, however the process ends."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import hil
from benchmarks.instant import AIR, instant_bench
from hil.calibration.journal import Journal, read_journal
from hil.calibration.measurements import Measurements
from hil.common.cells import ideal_table
from hil.common.errors import InputError
from hil.common.geometry import SurfaceSpec
from hil.common.layout import Layout, take

WRITER = """
import sys, time
from pathlib import Path
from hil.calibration.journal import Journal, read_journal

probes = read_journal(Path(sys.argv[1]))
journal = Journal(Path(sys.argv[2]), probes)
for row in range(len(probes)):
    codes = {name: batch[row] for name, batch in probes.codes.items()}
    journal.append(codes, probes.response[row], probes.time_s[row], probes.drift[row])
print("appended", flush=True)
time.sleep(60)
"""


@pytest.fixture
def probes():
    surfaces = {
        name: SurfaceSpec(rows=rows, cols=3, table=ideal_table(2), pitch_m=(0.02, 0.02))
        for name, rows in (("wall", 1), ("door", 2))
    }
    layout = Layout(frequency_hz=5e9, tones_hz=(0, 1e6), tx=1, rx=2, surfaces=surfaces)
    rng = np.random.default_rng(0)
    values = rng.standard_normal((5, 10), np.float32).view(np.complex64)
    response, drift = values[:, :4].reshape(5, 2, 2, 1), values[:, 4]
    return Measurements(
        layout, layout.random_codes(5, rng), response, "known", rng.random(5), drift
    )


def append_all(journal, probes):
    for row in range(len(probes)):
        codes = take(probes.codes, row)
        journal.append(codes, probes.response[row], probes.time_s[row], probes.drift[row])


@pytest.fixture
def path(probes, tmp_path):
    with Journal(tmp_path / "whole.journal", probes) as journal:
        append_all(journal, probes)
    return tmp_path / "whole.journal"


def assert_same(got, wanted):
    assert got.description() == wanted.description()
    for name in ("codes", "response", "time_s", "drift"):
        np.testing.assert_equal(getattr(got, name), getattr(wanted, name))


@pytest.mark.parametrize("mapped", [False, True])
def test_a_file_cut_at_any_byte_gives_the_whole_records_before_it(probes, path, mapped):
    content = path.read_bytes()
    start = content.index(b"\n") + 1
    size = (len(content) - start) // len(probes)
    for end in range(start, len(content) + 1):
        (cut := path.with_name(f"{end}.journal")).write_bytes(content[:end])
        assert_same(read_journal(cut, mapped), probes.rows(slice((end - start) // size)))


def test_a_killed_process_loses_nothing(probes, path):
    command = [sys.executable, "-c", WRITER, path, killed := path.with_name("killed.journal")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as writer:
        assert writer.stdout.readline() == "appended\n"
        writer.kill()
    assert_same(read_journal(killed), probes)


def test_a_chunk_is_in_the_file_at_once_and_as_its_single_probes_would_be(probes, path):
    with Journal(chunked := path.with_name("chunked.journal"), probes) as journal:
        for part in (probes.rows(slice(2)), probes.rows(slice(2, None))):
            journal.extend(part.codes, part.response, part.time_s, part.drift)
        assert chunked.read_bytes() == path.read_bytes()


def test_a_journal_is_never_overwritten(probes, path):
    with pytest.raises(InputError, match="never overwritten"):
        Journal(path, probes)
    assert_same(read_journal(path), probes)


@pytest.mark.parametrize("content", [b"", b'{"format": "meta', b"[1]\n", b"\xff\xfe\x00"])
def test_another_file_is_refused(tmp_path, content):
    (path := tmp_path / "other").write_bytes(content)
    with pytest.raises(InputError, match="not a metahil journal"):
        read_journal(path)


def test_a_failing_disk_is_reported_and_the_probes_stay_readable(probes, tmp_path, monkeypatch):
    def fail(descriptor):
        if (tmp_path / "j").exists():
            monkeypatch.undo()  # as on Linux, where a failure is told only once
            raise OSError("the disk failed")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="disk failed"), Journal(tmp_path / "j", probes) as journal:
        append_all(journal, probes.rows(slice(1)))
    assert_same(read_journal(tmp_path / "j"), probes.rows(slice(1)))


def test_mapped_arrays_suit_torch_and_never_change_the_file(probes, path):
    torch.from_numpy(read_journal(path, mapped=True).response).zero_()
    assert_same(read_journal(path), probes)


@pytest.mark.parametrize("journal", [None, Path("sounding.journal")])
def test_sounding_pairs_each_pattern_with_its_reading(tmp_path, journal):
    with instant_bench() as bench:
        codes = bench.layout.random_codes(203, np.random.default_rng(0))["ris"]
        measured = hil.sound(bench, codes, journal and tmp_path / journal)
    np.testing.assert_equal(measured.codes["ris"], codes)
    np.testing.assert_allclose(measured.response, AIR.responses[codes[:, 0, 0, 0]], rtol=1e-6)
    assert (np.diff(measured.time_s) > 0).all()
