"""The exception for invalid input."""


class InputError(ValueError):
    """An input file or argument is invalid. The message names the file or parameter, the cause and the remedy.

    The command line prints the message without a traceback and exits with status 2.
    """
