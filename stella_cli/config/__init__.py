"""Profiles and targets: strict data, loaded without side effects."""
