"""How an op runs: the dispatch point, its backends, promotion, allocation, and the recorders that watch it."""
