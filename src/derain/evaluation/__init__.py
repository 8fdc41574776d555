"""Image quality metrics, and the scoring of deraining methods on data sets."""
