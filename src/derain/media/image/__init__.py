"""Image readers and writers."""
