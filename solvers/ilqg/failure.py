"""How the solver gives up."""


class Unsolved(Exception):
    """The reason, as a sentence for the user."""

    def __init__(self, reason: str, ending: str = "undefined") -> None:
        super().__init__(reason)
        self.ending = ending  # as that of a descent
