"""The tasks that follow a commit, and the retry after an index rebuild."""
