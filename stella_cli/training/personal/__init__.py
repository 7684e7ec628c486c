"""Adapting a trained model to one wearer."""
