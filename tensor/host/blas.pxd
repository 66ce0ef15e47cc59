# Compiled, since Python would run signal handlers between the steps of a hand-over.
