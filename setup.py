"""Compiles every module that has a `.pxd` beside it. The rest of the metadata is in pyproject.toml."""

import os
import platform
from pathlib import Path

import numpy
from Cython.Build import cythonize
from Cython.Compiler.Code import UtilityCode
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# Cython 3.3 releases a list comprehension's item twice if the list cannot grow.
append = UtilityCode.load_cached("ListCompAppendAndDecref", "Optimize.c")
append.impl = append.impl.replace("Py_DECREF(x);\n    return result;", "if (!result) Py_DECREF(x);\n    return result;")

sources = [
    declarations.with_suffix(".py")
    for package in ("tensor", "autodiff", "interop")
    for declarations in sorted(Path(package).rglob("*.pxd"))
    if declarations.with_suffix(".py").exists()
]
# A marked loop is compiled twice, and the loader picks the one for the processor. That needs glibc.
has_clones = platform.machine() == "x86_64" and platform.libc_ver()[0] == "glibc"
macros = [
    ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
    ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
    ("VECTORISED", '__attribute__((target_clones("avx2", "default")))' if has_clones else ""),
]
extensions = [
    Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        include_dirs=[numpy.get_include()],
        define_macros=macros,
        extra_compile_args=["-O2", "-g0", "-fno-plt"],
    )
    for source in sources
]
cores = os.cpu_count() or 1


class CythonizeAndBuild(build_ext):
    """Makes the C only when it is to be compiled, so that an sdist or a query for metadata does not wait for it."""

    def run(self) -> None:
        translated = cythonize(
            self.extensions,
            build_dir=f"build/cython-numpy{numpy.__version__}",  # the C depends on NumPy's declarations
            nthreads=cores,
            compiler_directives={"language_level": 3, "auto_pickle": False},
        )
        for extension, in_c in zip(self.extensions, translated, strict=True):
            extension.sources, extension.depends = in_c.sources, in_c.depends
            extension.extra_compile_args = in_c.extra_compile_args  # with those that the module's header adds
        super().run()


if __name__ == "__main__":  # cythonize's worker processes import this file
    setup(ext_modules=extensions, cmdclass={"build_ext": CythonizeAndBuild}, options={"build_ext": {"parallel": cores}})
