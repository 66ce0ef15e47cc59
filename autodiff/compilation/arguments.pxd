# Compiled, since it runs for each leaf of each call: a tenth of a small call otherwise.
from tensor.engine.array cimport Tensor
from tensor.nests.splitting cimport Splitter
