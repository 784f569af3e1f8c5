"""Editing the settings files of coding agents."""
