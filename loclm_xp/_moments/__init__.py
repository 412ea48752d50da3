"""The fast way: an engine's weighted sums, the normal equations, and a bound on their error."""
