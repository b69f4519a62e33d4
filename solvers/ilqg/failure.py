"""How the solver gives up."""


class Unsolved(Exception):
    """The reason, as a sentence for the user."""

    def __init__(self, reason: str, is_unbounded: bool = False) -> None:
        super().__init__(reason)
        self.is_unbounded = is_unbounded
