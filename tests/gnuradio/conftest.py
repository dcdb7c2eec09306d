from contextlib import ExitStack

import pytest

from tests.gnuradio.rig import Lab


@pytest.fixture
def lab_of():
    with ExitStack() as stack:
        yield lambda keys=(), **options: Lab(stack, dict(keys), options)
