"""Shared by the tests of whole solves."""

import dslc
from dslc.examples import shipped


def model(lines, **settings):
    """From statements parted by `;`."""
    return dslc.parse(lines.replace(";", "\n"), **settings)


def example(name, **settings):
    return dslc.load(shipped()[name], **settings)


def claimed(loaded, kind="value"):
    return next(claim.expected.value.squeeze() for claim in loaded.claims if claim.kind == kind)
