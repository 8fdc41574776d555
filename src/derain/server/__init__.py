"""`derain serve`: a page and an HTTP API."""
