"""Per-user paths, routes and git repositories."""
