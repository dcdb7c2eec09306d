import contextlib
import io
import zipfile
from dataclasses import replace

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from hil.calibration.journal import Journal
from hil.common.errors import InputError
from hil.common.layout import take
from tests.formats.samples import CODES, POWER_DBM, noise, read

N = len(CODES)


def as_matlab(value):
    """Doubles, with at least two axes and no trailing ones of length 1."""
    array = np.atleast_2d(np.asarray(value) * np.float64(1))
    while array.ndim > 2 and array.shape[-1] == 1:
        array = array[..., 0]
    return array


def npz(folder, **variables):
    np.savez_compressed(folder / "m.npz", **variables)
    return folder / "m.npz"


def v5(folder, **variables):
    savemat(folder / "m.mat", {k: as_matlab(v) for k, v in variables.items()}, do_compression=True)
    return folder / "m.mat"


def v73(folder, **variables):
    with h5py.File(folder / "m.mat", "w", userblock_size=512) as file:
        for name, value in variables.items():
            stored = np.ascontiguousarray(as_matlab(value).T)
            if stored.dtype.kind == "c":
                stored = stored.view([("real", "<f8"), ("imag", "<f8")])
            file[name] = stored
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    with (folder / "m.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return folder / "m.mat"


every_format = pytest.mark.parametrize("save", [npz, v5, v73])


@every_format
@pytest.mark.parametrize("ports", [(1, 1), (3, 1), (1, 3), (2, 3), (4, 2, 3)])
@pytest.mark.parametrize("shape", [(1, 4, 6), (1, 6, 1), (1, 1, 6), (3, 2, 4)])
def test_arrays_keep_their_axes(tmp_path, save, ports, shape):
    codes, response = np.random.default_rng(0).integers(4, size=(N, *shape)), noise(N, *ports)
    nominal = {"frequency_hz": 28e9, "pitch_m": 0.005, "gap_m": 0.01, "bits": 2}
    found = read(save(tmp_path, Codes=codes, response=response, other=1, **nominal))
    assert np.array_equal(found.codes["surface"], codes)
    assert np.array_equal(found.response, response if len(ports) == 3 else response[:, None])
    spec = found.layout.surfaces["surface"]
    assert (spec.levels, spec.pitch_m, spec.gap_m) == (4, (0.005, 0.005), 0.01)
    assert found.layout.frequency_hz == 28e9


@every_format
@pytest.mark.parametrize(
    "tones",
    [{"frequency_hz": [5.4e9, 5.5e9, 5.6e9]}, {"frequency_hz": 5.5e9, "tones_hz": [-1e8, 0, 1e8]}],
)
@pytest.mark.parametrize("rx", [1, 2])
def test_tones_are_offsets_from_the_centre(tmp_path, save, tones, rx):
    response = noise(N, 3, rx, 1)
    path = save(tmp_path, codes=CODES, response=response, **tones)
    found = read(path)
    assert (found.layout.frequency_hz, found.layout.tones_hz) == (5.5e9, (-1e8, 0, 1e8))
    assert np.array_equal(found.response, response)
    assert np.array_equal(read(path, bandwidth_hz=0).response, response[:, 1:2])


@every_format
@pytest.mark.parametrize("codes", [CODES[:, 0], CODES.reshape(N, -1), CODES.astype(bool)])
def test_power_and_plain_codes(tmp_path, save, codes):
    found = read(save(tmp_path, codes=codes, power_dbm=POWER_DBM))
    assert np.array_equal(found.codes["surface"], CODES)
    assert np.allclose(20 * np.log10(np.abs(found.response.ravel())), POWER_DBM)
    assert (found.phase, found.provenance["assumed"]["bits"]) == ("power", 1)


def changed(array, index, value):
    array = array * 1.0
    array[index] = value
    return array


@every_format
@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"response": changed(noise(N, 1, 1), 6, np.nan)}, r"probe (\[6\]|\(7\)).*not a finite"),
        ({"response": noise(N - 1, 1, 1)}, r"24 patterns, so response must have shape"),
        ({"response": POWER_DBM}, "not complex.*power_dbm"),
        ({"codes": changed(CODES, (6, 0, 2, 3), 2), "bits": 1}, r"code 2 .*\[0, 2, 3\]"),
        ({"codes": changed(CODES, (6, 0, 2, 3), 2)}, r"probe (\[6\]|\(7\)).*--bits"),
        ({"codes": changed(CODES, (6, 0, 2, 3), np.nan)}, r"code nan .*\[0, 2, 3\]"),
        ({"codes": changed(CODES, (6, 0, 2, 3), 0.5)}, r"code 0.5 "),
        ({"codes": CODES * 2.0 - 1}, "code -1 "),
        ({"codes": CODES + 1}, "subtract 1"),
        ({"codes": CODES * 180}, "code 180"),
        ({"codes": CODES.reshape(N, 4, 8, 8)}, "stack needs its nominal geometry"),
        ({"frequency_hz": 5.53}, "frequency_hz"),
        ({"frequency_hz": [5e9, 6e9]}, "2 frequencies"),
        ({"bits": 1.5}, "bits"),
    ],
)
def test_faulty_arrays_are_refused_with_the_place(tmp_path, save, variables, message):
    with pytest.raises(InputError, match=message):
        read(save(tmp_path, **{"codes": CODES, "response": noise(N, 1, 1)} | variables))


@every_format
def test_missing_variables_and_another_surface_are_named(tmp_path, save):
    with pytest.raises(InputError, match=r"codes and response.*has H"):
        read(save(tmp_path, H=noise(3)))
    with pytest.raises(InputError, match="1x16x16 cells, not 8x32"):
        read(save(tmp_path, codes=CODES, response=noise(N)), surface="8x32")


@every_format
def test_a_file_cut_anywhere_is_refused(tmp_path, save):
    path = save(tmp_path, codes=CODES, response=noise(N, 2, 2))
    whole = path.read_bytes()
    for length in np.linspace(0, len(whole) - 9, 40, dtype=int):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=path.name):
            read(path)


def test_a_damaged_npz_is_refused_or_right(tmp_path):
    path = npz(tmp_path, codes=CODES, response=noise(N, 1, 1))
    whole = path.read_bytes()
    for index in range(0, len(whole), 7):
        path.write_bytes(whole[:index] + bytes([whole[index] ^ 0x55]) + whole[index + 1 :])
        with contextlib.suppress(InputError):
            assert np.array_equal(read(path).codes["surface"], CODES)


def test_objects_are_never_unpickled(tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    with pytest.raises(InputError, match="plain array of numbers"):
        read(npz(tmp_path, codes=np.array([Touch()]), response=noise(1)))
    assert len(read(npz(tmp_path, codes=CODES, response=noise(N), notes=np.array([Touch()])))) == N
    assert not (tmp_path / "ran").exists()


def test_huge_arrays_are_refused_from_their_headers(tmp_path):
    header, huge = io.BytesIO(), (10**9, 1, 16, 16)
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": huge}
    )
    with zipfile.ZipFile(npz(tmp_path, response=noise(N)), "a") as archive:
        archive.writestr("codes.npy", header.getvalue())
    with h5py.File(v73(tmp_path, response=noise(N)), "a") as file:
        file.create_dataset("codes", huge, "f8", chunks=(1, 1, 16, 16))
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file.create_dataset("codes/ris", huge, "u1", chunks=(1, 1, 16, 16))
    for name in ("m.npz", "m.mat", "m.h5"):
        with pytest.raises(InputError, match="pass the limit"):
            read(tmp_path / name)


def test_own_files_and_run_folders_keep_their_provenance(tmp_path):
    origin = {"kind": "simulated bench", "name": "sim-ris"}
    taken = replace(read(npz(tmp_path, codes=CODES, response=noise(N))), provenance=origin)
    with Journal(tmp_path / "measurements.journal", taken) as journal:
        for probe in range(5):
            journal.append(take(taken.codes, probe), taken.response[probe], probe, 1)
    assert np.array_equal(read(tmp_path).response, taken.response[:5])
    taken.save(path := tmp_path / "measurements.h5")
    assert np.array_equal(read(tmp_path).response, taken.response)
    expected = {"kind": "measurement file", "name": path.name, "source": origin}
    assert read(path, surface="16x16", bits=1).provenance == expected
    with pytest.raises(InputError, match="leave out --surface"):
        read(path, surface="8x32")
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match="cut short"):
        read(path)
