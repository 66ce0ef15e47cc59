"""The public functions, a module for each chapter of the array API. Each is a primitive, or is made of some."""
