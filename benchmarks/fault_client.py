"""The process that a fault run strikes: it sounds a bench as a user's script would."""

import json
import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.fault_rigs import LEASE_S, TOUR_DEG
from hil.bench import Bench
from hil.common.errors import MetahilError
from hil.common.signals import Terminated
from hil.config import Document
from hil.node import Node
from hil.sounding.probes import sound

OPENED, JOURNAL, ENDING, STDERR = "opened", "probes", "ending.json", "stderr"
# Importing costs more than a run, so each client is forked from a process that has done it.
_WARM = ["benchmarks.fault_client", "benchmarks.fault_judge", "benchmarks.fault_warm"]


def start(
    document: Document,
    codes: np.ndarray,
    folder: Path,
    on_nodes: bool,
    prepare: Callable[[], object] | None,
) -> BaseProcess:
    """Start a client, which calls `prepare`, sounds `codes` and leaves its files in `folder`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_WARM)
    client = context.Process(target=_main, args=(document, codes, folder, on_nodes, prepare))
    client.start()
    return client


def is_stopped(process_id: int) -> bool:
    """Whether Linux lists the process as stopped."""
    try:
        return Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()[0] == "T"
    except OSError:
        return False


def _main(
    document: Document,
    codes: np.ndarray,
    folder: Path,
    on_nodes: bool,
    prepare: Callable[[], object] | None,
) -> None:
    _become_a_job()
    os.dup2(os.open(folder / STDERR, os.O_WRONLY | os.O_CREAT), 2)
    if prepare:
        prepare()
    ending: dict[str, Any] = {}
    try:
        with ExitStack() as stack:
            bench = stack.enter_context(Bench(_served(document, stack) if on_nodes else document))
            (folder / OPENED).touch()
            for position_deg in TOUR_DEG:
                bench.move(dict.fromkeys(bench.positioners, position_deg))
            sound(bench, codes, folder / JOURNAL)
    except KeyboardInterrupt:
        ending["signal"] = "SIGINT"
    except Terminated as error:
        ending["signal"] = error.name
    except MetahilError as error:
        ending["error"] = str(error)
    except BaseException:
        traceback.print_exc()
    (folder / ENDING).write_text(json.dumps(ending | {"cpu_s": time.process_time()}))


def _become_a_job() -> None:
    """Take a process group and the usual signal handlers, as a shell's foreground job has."""
    os.setpgid(0, 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGQUIT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU):
        signal.signal(number, signal.SIG_DFL)


def _served(document: Document, stack: ExitStack) -> Document:
    """The bench as a client sees it when each device has a node of its own."""
    tables: dict[str, Any] = {}
    for name in Bench(document).devices:
        node = Node(document, listen="127.0.0.1:0", only=[name], lease_s=LEASE_S)
        for heading, table in stack.enter_context(node).tables().items():
            tables[heading] = tables.get(heading, {}) | table
    return Document(tables, document.name, document.folder)
