from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

core = Extension(
    "deltawire._core",
    ["src/_core/module.pyx"],
    depends=glob("src/_core/*"),
)

setup(ext_modules=cythonize([core], build_dir="build", include_path=["src/_core"]))
