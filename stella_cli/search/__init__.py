"""Choosing among operating points."""
