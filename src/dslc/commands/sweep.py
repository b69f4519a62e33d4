"""`dslc sweep`."""


def command() -> None:
    """Solve over a range of parameters."""
    raise NotImplementedError
