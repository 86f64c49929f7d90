"""Find the columns that stand in for private ones."""
