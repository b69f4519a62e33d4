"""Starts the command. It imports little, so that Ctrl-C is quiet from the first moment."""

from dslc.interrupts import ending_promptly


def main() -> None:
    with ending_promptly():
        from dslc import cli

        cli.main()


if __name__ == "__main__":
    main()
