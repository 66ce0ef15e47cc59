# Compiled, since the checks run at each call.
