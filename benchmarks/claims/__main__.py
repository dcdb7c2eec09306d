"""Print one JSON line for each measurement of the named claims."""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.claims import fits, loop

CLAIMS = {**loop.CLAIMS, **fits.CLAIMS}

parser = argparse.ArgumentParser(prog="python -m benchmarks.claims")
parser.add_argument("names", nargs="+", choices=CLAIMS)
parser.add_argument(
    "--baseline",
    type=Path,
    metavar="FOLDER",
    help="the source of 0.2.0, to time the first seed against",
)
options = parser.parse_args()
if options.baseline and not fits.CASES.keys() >= set(options.names):
    parser.error("only the claims that start with fit- take --baseline")
for name in options.names:
    with tempfile.TemporaryDirectory() as scratch:
        if options.baseline:
            case, seeds = fits.CASES[name]
            rows = fits.measure(case, seeds[:1], Path(scratch), options.baseline)
        else:
            rows = CLAIMS[name](Path(scratch))
        for row in rows:
            rounded = json.loads(json.dumps(row), parse_float=lambda text: round(float(text), 4))
            print(json.dumps({"claim": name, **rounded}), flush=True)
