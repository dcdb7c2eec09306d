"""The commands that spread a bench over several computers."""

import time
from pathlib import Path
from typing import Annotated

import tomli_w
import typer

from hil.cli.app import BenchArgument, Output, Set
from hil.common.errors import RunError
from hil.common.stored import write_new
from hil.config import parse_assignments
from hil.runs.folder import check_free

Names = list[str] | None


def serve(
    bench: BenchArgument,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Any address but loopback needs --key.")
    ] = "127.0.0.1:5730",
    key: Annotated[Path | None, typer.Option(help="The node.key from `metahil keys`.")] = None,
    only: Annotated[Names, typer.Option(metavar="DEVICE", help="Serve just this device.")] = None,
    lease_s: Annotated[float, typer.Option(help="Mute after this long without the client.")] = 3.0,
    settings: Set = None,
    out: Annotated[
        Path | None, typer.Option(help="A new folder for a client's bench.toml.")
    ] = None,
) -> None:
    """Serve the devices of a bench file over ZeroMQ, until Ctrl-C."""
    from hil.node import Node

    check_free(out)
    overrides = parse_assignments(settings or ())
    node = Node(bench, overrides, listen=listen, key=key, only=only or (), lease_s=lease_s)
    with node:
        tables = node.tables()
        text = f"# Reaches the node at {node.address}.\n\n{tomli_w.dumps(tables)}"
        data = {"address": node.address, "tables": tables}
        if out is not None:
            write_new(out / "bench.toml", text.encode())
            data["bench"] = str(out / "bench.toml")
        try:
            Output(data, lines=[text, "# Serving. Stop with Ctrl-C."]).show()
            while node.running:
                time.sleep(0.2)
        except KeyboardInterrupt:
            return
    raise RunError("the node stopped by itself, and has closed its devices")


def keys(
    out: Annotated[Path, typer.Option(help="The folder for the key files.")] = Path("keys"),
    client: Annotated[
        Names, typer.Option(metavar="NAME", help="Make a key for this client. Default: one.")
    ] = None,
) -> Output:
    """Make the keys with which nodes and their clients know each other."""
    from hil.drivers.remote.keys import NODE, make_keys

    paths = {name: str(path) for name, path in make_keys(out, client or ["client"]).items()}
    node = paths.pop(NODE)
    rows = [(node, "for each node: metahil serve --key")]
    rows += [(path, "for a client: `key` in its remote tables") for path in paths.values()]
    return Output({"node": node, "clients": paths}, {"Keys": rows})


COMMANDS = (serve, keys)
