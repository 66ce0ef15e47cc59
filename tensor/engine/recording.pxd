cimport cython


@cython.final
cdef class Key:
    cdef object __weakref__


cdef class Recorder:
    cpdef bint tracks(self, Key key) except -1
    cpdef record(self, object primitive, tuple arguments, object result)


@cython.final
cdef class ThreadState:
    cdef public tuple recorders
    cdef readonly object trace

    cpdef start(self, Recorder recorder, bint is_passive)
    cpdef stop(self, Recorder recorder)


cpdef ThreadState thread_state()
cpdef object current_trace()
cpdef bint is_recorded(Key key) except -1
cpdef notify(object primitive, tuple arguments, object result)
