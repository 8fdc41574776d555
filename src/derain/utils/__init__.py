"""Standard-library helpers that every package may use."""
