"""The one exception for bad input. Commands print it as one line; anything else is a bug."""


class InputError(ValueError):
    """A file, setting or argument that cannot be used. The text names it, and the cause."""
