"""What several attacks use: their interface, cross-fitting, and the learners."""
