# Whether host memory is mapped for writing. JAX borrows a read-only mapping without saying so.
# On a system that has no way to ask, the answer is no, and the memory is protected by a copy.
cdef extern from * nogil:
    """
    #if defined(__linux__)
    #include <sys/syscall.h>
    #include <unistd.h>
    /* Has the kernel add 0 to the word, atomically, which fails where a write would crash. */
    static inline int tensorferry_is_writable(const void* address) {
        const long wake_op_private = 133, add_zero = 1 << 28;
        int nobody_waits = 0;
        return syscall(SYS_futex, &nobody_waits, wake_op_private, 0L, 0L, (size_t)address & ~(size_t)3, add_zero) >= 0;
    }
    #elif defined(__APPLE__)
    #include <mach/mach.h>
    static inline int tensorferry_is_writable(const void* address) {
        vm_address_t start = (vm_address_t)address;
        vm_size_t size;
        vm_region_basic_info_data_64_t region;
        mach_msg_type_number_t count = VM_REGION_BASIC_INFO_COUNT_64;
        mach_port_t unused;
        kern_return_t status = vm_region_64(
            mach_task_self(), &start, &size, VM_REGION_BASIC_INFO_64, (vm_region_info_t)&region, &count, &unused);
        return status == KERN_SUCCESS && start <= (vm_address_t)address && region.protection & VM_PROT_WRITE;
    }
    #elif defined(_WIN32)
    #define WIN32_LEAN_AND_MEAN
    #define NOMINMAX
    #include <windows.h>
    static inline int tensorferry_is_writable(const void* address) {
        const DWORD writable = PAGE_READWRITE | PAGE_WRITECOPY | PAGE_EXECUTE_READWRITE | PAGE_EXECUTE_WRITECOPY;
        MEMORY_BASIC_INFORMATION region;
        return VirtualQuery(address, &region, sizeof region) && region.State == MEM_COMMIT && region.Protect & writable;
    }
    #else
    #define tensorferry_is_writable(address) 0
    #endif
    """
    bint is_writable "tensorferry_is_writable"(const void* address)
