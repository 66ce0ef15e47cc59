"""The cache of the traces at one signature, and when to stop compiling a new one for each change."""

from typing import Any

_MOST_TRACES = 2  # enough to alternate training and evaluation


class Traces:
    """Each trace has a method `match(statics)`, which runs its guards, and returns None if they fail."""

    __slots__ = ("_traces", "count")

    def __init__(self) -> None:
        self._traces: list[Any] = []  # the last used first
        self.count = 0  # of all that were ever added

    def find(self, statics: list[Any]) -> Any:
        """What `match` gives for the first trace that can serve a call with these statics, or None."""
        traces = self._traces
        for trace in traces:
            found = trace.match(statics)
            if found is not None:
                if trace is not traces[0]:
                    self._traces = traces[::-1]
                return found
        return None

    def add(self, trace: Any) -> None:
        self._traces = [trace, *self._traces][:_MOST_TRACES]
        self.count += 1

    def clear(self) -> None:
        self._traces = []


def keeps_changing(trace_count: int) -> bool:
    """Whether the next trace should take its constants as inputs, so that those after it can share its executable."""
    return trace_count >= _MOST_TRACES
