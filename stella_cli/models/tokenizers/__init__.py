"""The time-series encoders that the paper compares its tower with (Table 10).

Like the tower, each maps a signal [B, C, T] to [B, N, d], and has no weight that depends on N. None normalises away
a window's mean, as its forecasting original does, since that mean is the wearer's posture.
"""
