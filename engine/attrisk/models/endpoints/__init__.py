"""Models that are served over HTTP."""
