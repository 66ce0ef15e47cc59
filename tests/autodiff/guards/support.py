"""What the tests of the guards share."""

import torch

from autodiff.guards import Guards


def guarded(fn, *args):
    """Runs `fn` under guards, and returns a function that says whether they hold."""
    with Guards(fn, list(args), args) as guards:
        fn(*args)
    return lambda: guards.hold(list(args))


class Base:
    def scaled(self):
        return self.rate * 2


class Model(Base):
    def __init__(self):
        self.rate, self.step, self.calls, self.log = 1.0, 0, 0, []

    def scaled(self):
        return super().scaled()

    @property
    def doubled(self):
        return self.rate * 2

    @property
    def itself(self):
        return self

    @property
    def root(self):
        if self.rate < 0:
            return self.root
        return self

    @torch.no_grad()
    def decorated(self):
        return self.rate

    def __call__(self):
        return self.rate


def rate_of(model, *, offset=0):
    return model.rate + offset
