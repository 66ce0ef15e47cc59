from autodiff.compilation.executable_cache import ExecutableCache  # MOVED

SharedPrograms = ExecutableCache
