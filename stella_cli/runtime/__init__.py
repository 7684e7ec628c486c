"""What is copied to a device. Needs only Python 3.8, NumPy and an inference library."""
