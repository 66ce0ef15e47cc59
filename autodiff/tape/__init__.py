"""The tape and forward mode, which record Tensor ops and apply the derivatives in `autodiff.rules` to them.

`gradient_tape` is the interface. `graph` records each op as a node with `edges`, and `backward` walks those in reverse.
"""
