"""`jit`, and what it shares with the bridges for compiling JAX code.

A call goes down through `jit` (its signature), `specializations` (its guards), `functions` (its derivatives) and
`executables` (XLA). The first one also goes through `tracing`.
"""
