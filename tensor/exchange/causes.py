"""Every reason for a copy, with what the user can do about it."""

from tensor.core.errors import Cause

REQUESTED = Cause("copy=True was asked for", "leave out copy=")
CAST = Cause("dtype= asks for a cast", "leave out dtype=")
MOVED = Cause("it moves to another device", "keep it on its own device")
NARROWED = Cause("64-bit integers narrow for JAX without x64", "enable jax_enable_x64, or use 32-bit integers")
UNALIGNED_FOR_JAX = Cause(
    "JAX shares only 64-byte aligned memory",
    "allocate it inside interop.aligned_numpy(), or copy it there once if it is a slice or in a mapped file",
)
NOT_COMPACT = Cause("JAX shares only compact layouts, not slices or broadcasts", "make it contiguous at the source")
TRANSPOSED = Cause(
    "JAX is safe only with row-major arrays, not transposes",
    "make it contiguous at the source, or transpose it after the conversion",
)
ODD_BOOLS = Cause("JAX needs bools whose bytes are 0 or 1", "compare its bytes with zero at the source")
READ_ONLY_FOR_TORCH = Cause("it is read-only, which torch cannot honour", "make the source writable")
READ_ONLY_AND_SCATTERED = Cause(
    "it is read-only and has repeats or wide gaps, which torch would keep at its first write",
    "convert the array that it is a view of, and slice that",
)
READ_ONLY_FOR_LEGACY = Cause("it is read-only, which a legacy capsule cannot say", "ask for max_version=(1, 0)")
NEGATIVE_STRIDE = Cause("torch has no negative strides", "reverse it after the conversion")
UNALIGNED_ELEMENTS = Cause("its elements are not aligned to their own size", "store it at an aligned offset")
REPACKED = Cause("the two sides pack sub-byte elements differently", "use a dtype of 8 bits or more")
BYTE_ORDER = Cause("its byte order is not this machine's", "store it in native byte order")
FRACTIONAL_STRIDES = Cause("its strides are not whole elements", "take the field out of its record array")
LAZY = Cause("torch has a lazy conjugation, negation or zero on it", "call resolve_conj() and resolve_neg() first")
SCALAR = Cause("a NumPy scalar has no memory to share", "use a 0-d array")
PRODUCER_COPIED = Cause("its producer could only hand over a copy", "convert an array that its library can export")
GATHERED = Cause("its shards are gathered from several devices", "convert its shards, or replicate it")
COLUMNS = Cause("its columns are stored apart", "convert each column by itself")

# For the libraries that have no framework of their own.
COPIED_BY_LIBRARY = Cause("the library copies what it imports", "")
NOT_ROW_MAJOR_FOR_LIBRARY = Cause("the library is safe only with row-major arrays", "make it contiguous at the source")
REVERSED_FOR_LIBRARY = Cause("the library may abort on a negative stride", "reverse it after the conversion")
WIDE_STRIDE_FOR_LIBRARY = Cause("a stride is too large for the library", "make it contiguous at the source")
OFFSET_FOR_LIBRARY = Cause(
    "the library may ignore its offset into the device's buffer", "slice it after the conversion"
)
UNALIGNED_FOR_LIBRARY = Cause("the library computes only on 64-byte aligned memory", UNALIGNED_FOR_JAX.cure)
ODD_BOOLS_FOR_LIBRARY = Cause("the library may need bools whose bytes are 0 or 1", ODD_BOOLS.cure)
READ_ONLY_FOR_LIBRARY = Cause("it is read-only, which the library may not honour", "make the source writable")

# What `explain` says of an array that is shared now, and copied later.
COPY_ON_WRITE = Cause("it is read-only, so torch copies it when it is first written to or exported", "")
MOVES_FIRST = Cause("torch first copies it out of the read-only memory that it shows", "")
