import sys
from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

# The core is one large unit, in which GCC runs out of its inlining budget before the hot path.
TUNING = [
    "-fno-plt",
    "--param=inline-unit-growth=100",
    "--param=large-function-growth=400",
    "--param=max-inline-insns-single=600",
]

core = Extension(
    "deltawire._core",
    ["src/_core/module.pyx"],
    depends=glob("src/_core/*"),
    extra_compile_args=TUNING if sys.platform == "linux" else [],
)

setup(ext_modules=cythonize([core], build_dir="build", include_path=["src/_core"]))
