"""What a sensor can tell apart, and how good its labels are."""
