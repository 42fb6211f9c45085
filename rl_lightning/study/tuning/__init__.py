"""`tune`: a search over settings and reward weights, confirmed on fresh seeds."""
