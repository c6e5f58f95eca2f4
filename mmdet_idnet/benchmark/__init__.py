"""Speed as ratios to the best peer, measured in one run."""
