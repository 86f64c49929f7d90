"""What every layer uses: errors, arrays, seeds, locations, metrics, text and progress."""
