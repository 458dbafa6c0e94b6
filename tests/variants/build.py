"""Builds a variant of lightgrad into build/variants/NAME, with a copy of the tests to run on it.

Run `python -m tests.variants.build NAME` at the root. The in-place modules are left alone, and Cython's
output is shared with the ordinary build where the settings allow.
"""

import shutil
import sys
from pathlib import Path

from setuptools import setup

import setup as recipe

VARIANTS = Path("build/variants")
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
QUICK_KERNELS = ["-O1", "-fexpensive-optimizations"]  # the least that still fuses multiplies and adds


class VariantBuild(recipe.IncrementalBuild):
    """The ordinary build, with a chance to change the flags and the folder of each object."""

    def adapt(self, variant, flags):
        raise NotImplementedError

    def compile(self, source, variant, flags, headers):
        return super().compile(source, *self.adapt(variant, flags), headers)


class Sanitized(VariantBuild):
    def build_extensions(self):
        self.compiler.linker_so += SANITIZERS
        super().build_extensions()

    def adapt(self, variant, flags):
        # Python's own flags make signed overflow legal, which would hide it.
        level = ["-O0"] if variant == "module" else QUICK_KERNELS
        return f"sanitized-{variant}", [*flags, *SANITIZERS, "-fno-wrapv", *level, "-g1"]


class GenericVectors(VariantBuild):
    """The baseline kernels take AVX-512's widths and tile shapes, without its instructions."""

    def adapt(self, variant, flags):
        if variant != "baseline":
            return variant, flags
        return "generic", [*flags, "-DLG_GENERIC_VECTOR_BYTES=64", *QUICK_KERNELS]


class Arm(VariantBuild):
    """Cross-compiles for the Python that kernels.mk unpacks."""

    def build_extensions(self):
        includes = VARIANTS / "arm-root/usr/include"
        self.compiler.set_include_dirs([str(folder) for folder in includes.glob("python3.*")])
        self.compiler.set_library_dirs([])
        self.compiler.set_executables(
            compiler_so=["aarch64-linux-gnu-gcc", "-fPIC", "-fwrapv", "-DNDEBUG", f"-idirafter{includes}"],
            linker_so=["aarch64-linux-gnu-gcc", "-shared"],
        )
        shared_folder = recipe.build_folder()  # its name depends on the instruction sets
        recipe.build_folder = lambda: shared_folder
        recipe.INSTRUCTION_SETS, recipe.LINK_FLAGS = {"baseline": []}, ["-pthread"]
        super().build_extensions()

    def get_ext_filename(self, name):
        return f"{name.replace('.', '/')}.so"

    def adapt(self, variant, flags):
        return f"arm-{variant}", [*flags, "-O0"] if variant == "module" else flags


def main(name):
    build = {"sanitized": Sanitized, "generic": GenericVectors, "arm": Arm}[name]
    folder = VARIANTS / name
    shutil.rmtree(folder, ignore_errors=True)
    for part in ("lightgrad", "tests", "examples", "docs"):
        shutil.copytree(part, folder / part, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    shutil.copy("pyproject.toml", folder)
    setup(
        script_args=["--quiet", "build_ext", "--build-lib", str(folder)],
        ext_modules=[recipe.LIBRARY],
        cmdclass={"build_ext": build},
    )


if __name__ == "__main__":
    main(sys.argv[1])
