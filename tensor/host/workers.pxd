from tensor.core.capi cimport atomic_int

cdef extern from "<fenv.h>" nogil:
    ctypedef struct fenv_t:
        pass
    int fegetenv(fenv_t* environment)
    int fesetenv(const fenv_t* environment)

cdef extern from "pythread.h":
    unsigned long start_thread "PyThread_start_new_thread"(void (*function)(void*) noexcept nogil, void* argument)
    unsigned long PYTHREAD_INVALID_THREAD_ID

cdef extern from * nogil:
    """
    #ifdef _WIN32
    __declspec(dllimport) int __stdcall SwitchToThread(void);  /* <windows.h> would bring thousands of macros */
    #define tensorferry_yield SwitchToThread
    #else
    #include <sched.h>
    #define tensorferry_yield sched_yield
    #endif
    """
    int yield_processor "tensorferry_yield"()

ctypedef void (*Task)(void* job, int part) noexcept nogil

ctypedef struct Assignment:
    Task task
    void* job
    int part_count
    atomic_int* next_part
    fenv_t floating_point_mode  # the caller's


cdef int share_out(Task task, void* job, int part_count)
