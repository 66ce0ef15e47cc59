"""Pickles of a device name `tensor.devices.as_device`, so that name stays."""

from tensor.core.devices import as_device as as_device
