"""Profiles of the people and other entities that memories mention."""
