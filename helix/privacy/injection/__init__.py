"""The prompt injection screen."""
