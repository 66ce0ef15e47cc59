# Compiled, since it runs once for each container of a nest.
