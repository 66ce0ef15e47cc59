"""The tape and forward mode, which record Tensor ops and apply the derivatives in `autodiff.rules` to them.

`gradient_tape` is the interface. `graph` records each op as a node with `edges`, and `backward` walks those in reverse.

A tape copies an operand that it keeps when the op runs, if another library can reach its memory; just once if it is
used again unchanged. Memory that is ours alone is copied only if it is about to be written or shared. On the CPU a
recorded write takes time in proportion to the elements written, and to the living views that show them.
"""
