"""Measuring and estimating what a bundle costs on a device. Loads without torch."""
