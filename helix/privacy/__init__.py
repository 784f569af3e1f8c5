"""Detectors, the policy and the injection screen, none of which needs a store."""
