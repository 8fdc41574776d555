"""NumPy operations on images."""
