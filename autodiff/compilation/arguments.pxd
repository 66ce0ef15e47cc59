# Compiled, since it runs for each leaf of each call: a tenth of a small call otherwise.
from tensor.nests.splitting cimport Splitter


cdef class JitSplitter(Splitter):
    cpdef as_input(self, object leaf)
    cpdef as_static(self, object leaf)
