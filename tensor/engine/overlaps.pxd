# Compiled, since a loop of recorded writes to an array's rows takes 1.5 times as long otherwise.
