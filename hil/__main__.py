"""`python -m hil` is the `metahil` command."""

from hil.cli import main

if __name__ == "__main__":
    main()
