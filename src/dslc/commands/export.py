"""`dslc export`."""


def command() -> None:
    """Write a policy as C or ONNX."""
    raise NotImplementedError
