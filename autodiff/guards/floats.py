from autodiff.compilation.floats import lift_floats as lift_floats  # MOVED
