"""How an op runs: the dispatch point, its backends, promotion, and the recorders that watch it."""
