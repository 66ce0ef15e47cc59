"""`vmap`. `mapping` is the interface, and `rules` and `indexing` say how each primitive runs on a whole batch.

`tensor.engine.batches` has the batched Tensors themselves, and says which recorders see what.
"""
