"""The errors that the command line prints without a traceback."""


class UserError(ValueError):
    """Bad input. The message names the file or setting, and what to do."""


class DivergedError(RuntimeError):
    """Training reached a loss that is not finite."""


def require(condition: object, message: str) -> None:
    """Raise `UserError` with `message` unless `condition` holds."""
    if not condition:
        raise UserError(message)
