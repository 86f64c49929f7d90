"""From counts to metrics, intervals, findings and the policy's result."""
