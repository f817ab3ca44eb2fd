"""`python -m colonnade` is the `colonnade` command."""

from colonnade.cli.main import main

if __name__ == "__main__":
    main(prog_name="colonnade")
