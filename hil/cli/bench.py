"""The commands that look after a bench."""

import time

from drivers.signals import exiting_on_termination
from hil.cli.app import BenchArgument, Out, Output, Set
from hil.config import parse_assignments
from hil.runs.folder import check_free, new_folder


def emulate(bench: BenchArgument, settings: Set = None, out: Out = None) -> None:
    """Serve a simulated bench on loopback, through real instruments' protocols, until Ctrl-C."""
    from hil.emulate import Emulation

    check_free(out)
    with exiting_on_termination(), Emulation(bench, parse_assignments(settings or ())) as emulation:
        path = emulation.write(new_folder(out, "emulated") / "bench.toml")
        data = {"bench": str(path), "tables": emulation.document.tables}
        Output(data, lines=[f"Emulating. Use --bench {path}, and stop with Ctrl-C."]).show()
        try:
            while True:
                time.sleep(1)
        except KeyboardInterrupt:
            pass


COMMANDS = (emulate,)
