"""`dslc adapt`."""


def command() -> None:
    """Learn while controlling."""
    raise NotImplementedError
