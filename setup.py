"""Compiles every module that has a `.pxd` beside it. The rest of the metadata is in pyproject.toml."""

import gc
import os
import runpy
import sys
import zlib
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import numpy
from Cython.Build import cythonize
from Cython.Compiler.Code import UtilityCode
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PACKAGES = ("tensor", "autodiff", "interop")
SHARED_MODULE = "tensor.core._cython_utilities"  # Cython's support code, compiled once and not into every module
CORES = os.cpu_count() or 1
# Warnings about generated C cost a sixth of the compiler's time, so only a debug build asks for them.
# GCC's inline memset is slow to start, and each new object is cleared with one.
RELEASE_FLAGS = ["-O2", "-g0", "-fno-builtin-memset", "-Wno-all", *(["-fno-plt"] if sys.platform == "linux" else [])]
DEBUG_FLAGS = ["-O0", "-g", "-UNDEBUG", "-Wall"]

gc.set_threshold(500_000)  # by default, Cython spends a third of its time in the garbage collector


def patch_cython(c_files: list[str]) -> None:
    """Cython 3.3 releases a list comprehension's item twice if the list cannot grow.

    This mends its output, since its worker processes would see a change to Cython itself only where they are forked.
    """
    faulty = "int result = PyList_Append(list, x);\n    Py_DECREF(x);"
    if UtilityCode.load_cached("ListCompAppendAndDecref", "Optimize.c").impl.count(faulty) != 2:  # an #if and its #else
        raise RuntimeError("Cython's ListCompAppendAndDecref has changed; update or delete patch_cython in setup.py")
    for path in map(Path, c_files):
        if faulty in (code := path.read_text("utf-8")):
            path.write_text(code.replace(faulty, faulty.replace("Py_DECREF", "if (!result) Py_DECREF")), "utf-8")


def files_ending_in(suffix: str, root: str = ".") -> list[Path]:
    return [path for package in PACKAGES for path in sorted(Path(root, package).rglob(f"*{suffix}"))]


def extension(name: str, source: str) -> Extension:
    macros = [("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"), ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION")]
    return Extension(name, [source], include_dirs=[numpy.get_include()], define_macros=macros)


class CythonizeAndBuild(build_ext):
    """Makes the C only when it is to be compiled, so that an sdist or a query for metadata does not wait for it."""

    def run(self) -> None:
        self.remove_orphans(self.build_lib)  # a wheel takes all that earlier builds have left there
        if self.inplace:
            self.update_checkout()
        else:
            self.build_all()

    def update_checkout(self) -> None:
        """Builds beside the sources, and leaves the record by which an import notices that they have changed."""
        built = runpy.run_path("tensor/built.py")
        for name in built["changed_sources"]():
            if Path(name).exists():
                Path(name).touch()  # Cython goes by dates, and a file that was moved here keeps its old one
        record = built["describe_sources"](map(str, DECLARATIONS + SOURCES))
        self.build_all()
        self.remove_orphans(".")  # only now, so that a failed build leaves what the old record describes
        Path(built["RECORD"]).write_text(record)

    def remove_orphans(self, root: str) -> None:
        """Python would import the extension of a module that is no longer compiled in place of its source."""
        wanted = {Path(root, self.get_ext_filename(each.name)) for each in self.extensions}
        for orphan in set(files_ending_in(EXTENSION_SUFFIXES[0], root)) - wanted:
            orphan.unlink()

    def build_all(self) -> None:
        settings = f"{Path(__file__).read_text()} {numpy.__version__} {self.debug}"  # all else that the C depends on
        translated = cythonize(
            self.extensions,
            build_dir=f"build/cython-{zlib.crc32(settings.encode()):08x}",
            nthreads=CORES,
            shared_utility_qualified_name=SHARED_MODULE,
            shared_utility_features_disabled=["MemoryView"],
            emit_linenums=bool(self.debug),  # gdb then shows the lines of the `.py` files
            compiler_directives={"language_level": 3, "auto_pickle": False},
        )
        for each, in_c in zip(self.extensions, translated, strict=True):
            each.sources, each.depends, each.extra_compile_args = in_c.sources, in_c.depends, in_c.extra_compile_args
        patch_cython([source for each in self.extensions for source in each.sources])
        super().run()

    def build_extensions(self) -> None:
        """Our flags, and those in a module's header, are for GCC and Clang. MSVC's defaults optimise and vectorise."""
        flags = DEBUG_FLAGS if self.debug else RELEASE_FLAGS
        for each in self.extensions:
            each.extra_compile_args = [] if self.compiler.compiler_type == "msvc" else flags + each.extra_compile_args
        super().build_extensions()


if sys.maxsize < 2**32:  # DLPack's extents are handed to NumPy as they are
    raise RuntimeError("tensorferry needs a 64-bit Python")
DECLARATIONS = files_ending_in(".pxd")
SOURCES = [path.with_suffix(".py") for path in DECLARATIONS if path.with_suffix(".py").exists()]

if __name__ == "__main__":  # cythonize's worker processes import this file
    extensions = [extension(".".join(source.with_suffix("").parts), str(source)) for source in SOURCES]
    extensions.append(extension(SHARED_MODULE, f"{SHARED_MODULE.replace('.', '/')}.c"))
    setup(ext_modules=extensions, cmdclass={"build_ext": CythonizeAndBuild}, options={"build_ext": {"parallel": CORES}})
