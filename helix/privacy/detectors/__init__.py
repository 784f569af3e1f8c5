"""Detectors of sensitive values. Each reads normalised text (`normalized_text.py`); their spans may overlap."""
