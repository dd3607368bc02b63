"""User-facing errors and warnings. The command line prints an error's message and exits with status 2."""


class InputError(ValueError):
    """A file, name or option is invalid. The message names it."""


class UnavailableError(InputError):
    """A dataset or a network's weights are not available. The message says how to supply them."""


class SkippedWarning(UserWarning):
    """A file or a method was skipped, and the others were processed. The message names it and the cause."""
