"""The error of a command that was given arguments that it cannot act on."""


class UsageError(Exception):
    """The message is one line, for the user. The exit status is 2."""
