"""The tape and forward mode, which record Tensor ops and apply the derivatives in `autodiff.rules` to them."""
