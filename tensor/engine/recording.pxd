cimport cython


cdef class Recorder:
    cdef object __weakref__

    cpdef bint tracks(self, object key)
    cpdef record(self, object primitive, tuple arguments, object result)
    cpdef miss(self, object primitive, tuple arguments, object result)


@cython.final
cdef class ThreadState:
    cdef readonly tuple recorders
    cdef readonly object trace
    cdef list opened

    cpdef start(self, Recorder recorder, bint is_passive)
    cpdef stop(self, Recorder recorder)
    cpdef open(self, Recorder recorder, bint is_passive)
    cpdef close(self, Recorder recorder)


@cython.final
cdef class seen_only_by:
    cdef tuple others


cpdef ThreadState thread_state()
cpdef object current_trace()
cpdef bint is_recorded(object key)
cpdef notify(object primitive, tuple arguments, object result)
cpdef bint has_recorders()
cpdef list recorders_elsewhere()
cpdef tell_other_threads(object primitive, tuple arguments, object result)
