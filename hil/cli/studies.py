"""The command that runs a study."""

from pathlib import Path
from typing import Annotated

import typer

import hil
from hil.cli.app import DataDir, Device, Output, Set
from hil.config import parse_assignments


def sweep(
    study: Annotated[str, typer.Argument(help="A preset's name or a TOML file.")],
    scale: Annotated[str, typer.Option(help="quick or paper.")] = "quick",
    workers: Annotated[
        int | None, typer.Option(help="Local processes. Default: enough to fill the cores.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler: tcp://HOST:PORT.")
    ] = None,
    settings: Set = None,
    out: Annotated[
        Path | None,
        typer.Option(help="A new folder, or this study's own. Default: a dated one in runs/."),
    ] = None,
    data_dir: DataDir = None,
    device: Device = "cpu",
) -> Output:
    """Run an experiment over a grid of settings and seeds. Exits with 1 if a trial fails."""
    from hil.studies import report

    result = hil.sweep(
        study,
        scale=scale,
        workers=workers,
        scheduler=scheduler,
        overrides=parse_assignments(settings or ()),
        out=out,
        data_dir=data_dir,
        device=device,
    )
    lines = [
        *report.notes(result),
        f"Source: {report.source(result)}",
        f"Table: {result.table}",
        f"Report: {result.report}",
    ]
    failure = (
        f"{len(result.failed)} of {len(result.rows)} trials failed; "
        f"to retry them, sweep again with --out {result.path}"
    )
    return Output(
        result.summary(), report.tables(result), lines, failure if result.failed else None
    )


COMMANDS = (sweep,)
