"""`derain bench`: speed relative to published baselines."""
