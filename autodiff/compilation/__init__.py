"""`jit`: a call's signature, its trace, its derivatives, and the code that XLA makes of them."""
