# Compiled for the same loops as tensor/engine/overlaps.py.
