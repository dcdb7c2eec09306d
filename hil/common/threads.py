"""Keeping NumPy's BLAS on one thread while a bench runs.

The matrices of one frame are small. More threads only spin, starve the radios' host process, and
make the last digits depend on the machine.
"""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)


def one_blas_thread() -> AbstractContextManager[Any]:
    """Limit BLAS from this call until the returned context ends."""
    return _controller().limit(limits=1, user_api="blas")
