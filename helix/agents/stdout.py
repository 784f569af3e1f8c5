"""Reserves stdout for the agent's protocol."""

import os
from typing import BinaryIO


def reserve_stdout() -> BinaryIO:
    """Return a private stream to stdout. Afterwards `print`, child processes and native libraries write to stderr."""
    output_stream = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return output_stream
