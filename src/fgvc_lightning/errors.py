"""The errors that the command line prints without a traceback."""


class UserError(ValueError):
    """Bad input. The message names the file or setting, and what to do."""


class DivergedError(RuntimeError):
    """Training reached a loss that is not finite."""


def first_line(error: object) -> str:
    """A library's error, short enough to quote in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]


def require(condition: object, message: str) -> None:
    """Raise `UserError` with `message` unless `condition` holds."""
    if not condition:
        raise UserError(message)
