cdef enum:
    CHUNK = 256  # elements that are screened together
    LANES = 4  # sums that are kept apart, so that no addition waits for the one before
    MOST_BINS = 64
    NO_BIN = 65  # for values that are not finite
    COUNTS = 264  # LANES for each bin up to that one
