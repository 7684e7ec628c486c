"""What is copied to a device. Needs only Python 3.8, NumPy and an inference library."""

import os

# Left alone, ONNX Runtime reports usage over the network. It reads this when it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
