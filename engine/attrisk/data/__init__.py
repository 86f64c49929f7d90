"""Read, type, bin, encode and shard tables."""
