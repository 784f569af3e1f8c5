from folders import a, b, folder, join  # noqa: F401
