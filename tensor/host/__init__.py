"""Work on the host's memory that conversions and ops share: allocation, threads, strided loops, copies and casts."""
