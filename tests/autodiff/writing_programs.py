"""Programs that write to their own arrays, for NumPy or `tensor` as `lib`."""

import numpy as np


def fill_a_buffer(lib, x):
    buffer = lib.zeros((2, 3), dtype=x.dtype)
    buffer[0] = x[1] ** 2
    buffer[1][1:] = x[0, :2] * buffer[0, 1:]
    return buffer


def update_a_row(lib, x):
    y = lib.sin(x)
    y[0] += x[1]
    y[:, 1] *= 3
    return y * y


def write_through_an_earlier_view(lib, x):
    y = x * 2
    column, flat = y[:, 0], y.reshape(6)
    column[...] = x[:, 2] ** 3
    return flat * flat


def write_to_the_base_of_a_view(lib, x):
    y = x * x
    row = y.T[1]
    y[0] = 5.0
    y[1, 1:] = x[0, 0]
    return row * row


def write_by_mask_and_by_index(lib, x):
    y = x * x
    y[x > 0] = x[0, 0]
    y[[1, 0], [0, 2]] = x[1, :2]
    return y * x


def accumulate(lib, x):
    total = lib.zeros((3,), dtype=x.dtype)
    for row in x:
        total += row * row
    total /= 2
    return total


WRITING_PROGRAMS = [
    fill_a_buffer,
    update_a_row,
    write_through_an_earlier_view,
    write_to_the_base_of_a_view,
    write_by_mask_and_by_index,
    accumulate,
]
POINT = np.array([[0.5, -1.0, 2.0], [1.5, 0.25, -0.75]])
