# Compiled only to spare small arrays the interpreter's overhead. Annotations stay hints, so any integer is an axis.
