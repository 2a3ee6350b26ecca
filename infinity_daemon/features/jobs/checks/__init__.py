"""What a check does: fetch or run something, and say how that differs from the last time."""
