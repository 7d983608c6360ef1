"""`python -m uniframe_data` is the `uniframe` command."""

from .cli import main

if __name__ == "__main__":
    raise SystemExit(main())
