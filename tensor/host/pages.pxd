# Whether host memory is mapped for writing. JAX borrows a read-only mapping without saying so.
from tensor.core.capi cimport madvise

cdef enum:
    POPULATE_WRITE = 23  # Linux's advice that fails for pages that cannot be written


cdef inline bint is_writable(const void* address, size_t page_size) noexcept nogil:
    """Always false before Linux 5.14 and on other systems, so try it on a writable address first."""
    return madvise(<void*>(<size_t>address & ~(page_size - 1)), page_size, POPULATE_WRITE) == 0
