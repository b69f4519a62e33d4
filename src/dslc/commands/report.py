"""`dslc report`."""


def command() -> None:
    """Write an HTML report."""
    raise NotImplementedError
