"""Failures that the user can act on. Any other exception is a bug and keeps its traceback."""


def printable(text: object, kept: str = "\n") -> str:
    """Users' text with control characters spelt out, so that it cannot steer a terminal."""
    text = str(text)
    return text if text.isprintable() else "".join(c if c.isprintable() or c in kept else repr(c)[1:-1] for c in text)


class StellaError(Exception):
    """A cause, and the next step to take."""

    exit_code = 2

    def __init__(self, cause: str, next_step: str) -> None:
        super().__init__(cause, next_step)
        self.cause = cause
        self.next_step = next_step

    def __str__(self) -> str:
        return f"{self.cause}\n{self.next_step}"


class InputError(StellaError):
    """A file, option or device cannot be used as given."""


class ConstraintError(StellaError):
    """A limit or an accuracy gate was not met."""

    exit_code = 3
