"""Compiling `plugin.cpp`, once for each version of it and of UHD's headers."""

import hashlib
import subprocess
from pathlib import Path

from filelock import FileLock

from hil.common.errors import DeviceError
from hil.drivers.radios.usrp.process import plugin_folder

_SOURCE = Path(__file__).with_name("plugin.cpp")
_NEEDS = (
    "an emulated USRP needs Linux, g++ and UHD's headers: on Debian or Ubuntu, run "
    "`sudo apt install g++ libboost-dev libuhd-dev python3-uhd`"
)


def build(name: str) -> str:
    """Make sure that the plug-in exists, and return the version under which the driver finds it."""
    headers = _compile(name, "-E", "-P", "-dM", "-x", "c++", "-include", "uhd/version.hpp", "-")
    version = hashlib.sha256(_SOURCE.read_bytes() + headers).hexdigest()[:16]
    folder = plugin_folder(version)
    folder.mkdir(parents=True, exist_ok=True)
    # libuhd loads every file in the folder, so the lock and the unfinished file lie beside it.
    with FileLock(folder.with_suffix(".lock")):
        if not (library := folder / "metahil.so").exists():
            partial = folder.with_suffix(".partial")
            _compile(name, "-shared", "-fPIC", str(_SOURCE), "-luhd", "-o", str(partial))
            partial.replace(library)
    return version


def _compile(name: str, *arguments: str) -> bytes:
    command = ["g++", "-std=c++17", *arguments]
    try:
        return subprocess.run(command, input=b"", capture_output=True, check=True).stdout
    except FileNotFoundError as error:
        raise DeviceError(f"{name}: {_NEEDS}") from error
    except subprocess.CalledProcessError as error:
        lines = error.stderr.decode(errors="replace").splitlines()
        cause = next((line for line in lines if "error" in line), "g++ failed")
        raise DeviceError(f"{name}: {_NEEDS} ({cause})") from error
