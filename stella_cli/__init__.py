"""Labelled IMU recordings in, a measured and deployable activity model out."""
