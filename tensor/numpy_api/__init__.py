"""NumPy's functions in our ops, with NumPy's arguments, values and dtypes. `calls.py` is the way in."""
