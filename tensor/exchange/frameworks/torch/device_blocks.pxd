from tensor.exchange.frameworks.torch.private cimport StorageImpl


cdef object hold_device_block(object storage, StorageImpl* internals)
