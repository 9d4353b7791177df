"""Questions whose answer is a value to be searched for: limits, and thresholds."""
