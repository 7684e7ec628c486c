"""Labelled IMU recordings in, a measured and deployable activity model out."""

from stella_cli import runtime  # noqa: F401  (turns telemetry off before any module imports ONNX Runtime)
