"""`python -m benchmarks [--json] [KEY ...]`. Without a key, every comparison with a peer."""

import argparse
import json
import sys
from importlib import import_module
from typing import Any

# By key: the module, its function, and the ratio to reach. Modules load only when they are run.
COMPARISONS = {
    "stack_22": ("stack", "small", 40.0),
    "stack_64": ("stack", "large", 120.0),
    "stack_same_fields": ("stack", "same_fields", 2.5),
    "stack_per_sample": ("stack", "per_sample", 1.5),
    "aircnn": ("aircnn", "against_literal", 3.0),
    "aircnn_plain": ("aircnn", "against_plain", 1.5),
    "record": ("record", "measure", 10.0),
    "sounding": ("sounding", "measure", 0.90),
}
# The same, with the ratio not to pass.
SCALE = {
    "scale_stack": ("scale", "stack", 2.0),
    "scale_probes": ("scale", "probes", 1.25),
    "scale_inference": ("scale", "inference", 1.25),
}
AT_MOST = {"aircnn_plain", *SCALE}


def measure(key: str) -> dict[str, Any]:
    """One benchmark's figures, with its target and whether it was met."""
    module, function, target = (COMPARISONS | SCALE)[key]
    figures = getattr(import_module(f"benchmarks.{module}"), function)()
    met = figures["ratio"] <= target if key in AT_MOST else figures["ratio"] >= target
    return {**figures, "target": target, "met": met and figures.get("within_memory", True)}


def _line(key: str, figures: dict[str, Any]) -> str:
    rest = json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.3g}"))
    ratio, target, met = rest.pop("ratio"), rest.pop("target"), rest.pop("met")
    details = ", ".join(f"{name} {value}" for name, value in rest.items())
    goal = f"{'at most' if key in AT_MOST else 'at least'} {target:g}"
    return f"{key:<18} {ratio:>6g}  {'met' if met else 'MISSED'} ({goal})\n    {details}"


def main(arguments: list[str] | None = None) -> None:
    """Print each figure as it comes, on stderr if stdout is to hold JSON."""
    known = [*COMPARISONS, *SCALE, "scale"]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("keys", nargs="*", metavar="KEY", help=", ".join(known))
    parser.add_argument("--json", action="store_true", help='print {KEY: {"ratio": ...}}')
    options = parser.parse_args(arguments)
    if unknown := [key for key in options.keys if key not in known]:
        parser.error(f"no benchmark is called {unknown[0]}; choose from {', '.join(known)}")
    results = {}
    for asked in options.keys or COMPARISONS:
        for key in SCALE if asked == "scale" else [asked]:
            results[key] = measure(key)
            print(_line(key, results[key]), file=sys.stderr if options.json else None, flush=True)
    if options.json:
        print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
