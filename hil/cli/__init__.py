"""The command line. It only calls the Python interface, and imports that once a command runs."""

from hil.cli import bench, daily, files, loop, nodes, plan, studies
from hil.cli.app import app, command

for _module in (daily, loop, studies, plan, bench, nodes, files):
    for _function in _module.COMMANDS:
        command(_function)


def main() -> None:
    """The `metahil` command."""
    app(prog_name="metahil")
