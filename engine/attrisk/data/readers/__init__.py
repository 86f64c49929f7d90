"""One reader for each format. A reader gives cells as they are stored, and decides no column's type."""
