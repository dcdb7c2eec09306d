"""Print one JSON line for each measurement of the named claims."""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.claims import fits, loop

CLAIMS = {**loop.CLAIMS, **fits.CLAIMS}

parser = argparse.ArgumentParser(prog="python -m benchmarks.claims")
parser.add_argument("names", nargs="+", choices=CLAIMS)
for name in parser.parse_args().names:
    with tempfile.TemporaryDirectory() as scratch:
        for row in CLAIMS[name](Path(scratch)):
            rounded = json.loads(json.dumps(row), parse_float=lambda text: round(float(text), 4))
            print(json.dumps({"claim": name, **rounded}), flush=True)
