"""The training loop, its recipes and evaluation."""
