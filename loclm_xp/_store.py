"""Where the pickles of format 1 look for the function that opens them."""

from ._api.fit import from_bytes

__all__ = ["from_bytes"]
