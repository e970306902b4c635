"""The errors that users see. Each message gives the cause and the remedy."""


class UsageError(Exception):
    """Bad input, or a suite that will not start. The command line prints it and exits with 2."""


class Stopped(BaseException):
    """The budget is spent or a signal came. No `Exception`, or Hypothesis would shrink it."""
