"""What every other layer stands on: the DLPack ABI, dtypes, devices, memory, views and streams."""
