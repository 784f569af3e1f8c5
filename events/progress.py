"""The callbacks through which long operations report progress."""

from collections.abc import Callable

# Receives the completed count and the total count.
ProgressCallback = Callable[[int, int], None]
# Receives the name of a stage first.
StageProgressCallback = Callable[[str, int, int], None]
