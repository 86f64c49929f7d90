"""From query logs to evidence: sample, prepare the attacks, guess shard by shard, and count."""
