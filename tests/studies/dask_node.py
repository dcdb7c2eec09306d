"""A Dask scheduler, or with an address a worker of it. Every socket is on 127.0.0.1."""

import asyncio
import multiprocessing
import sys

from distributed import Scheduler, Worker


async def serve(*address):
    loopback = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    async with (
        Worker(*address, nthreads=1, **loopback) if address else Scheduler(**loopback)
    ) as node:
        print(node.address, flush=True)
        await node.finished()


multiprocessing.current_process().daemon = True  # as under the nanny of `dask worker`
asyncio.run(serve(*sys.argv[1:]))
