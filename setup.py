"""Builds every .pyx under lightgrad/_core, and the SIMD kernels once per instruction set.

A module `x.pyx` is linked with `x_impl.c` beside it and with `simd/x.c` below it, where those exist.
Objects are kept under build/, so that an edit recompiles only what it touches.
LIGHTGRAD_DEBUG=1 builds with bounds checks and debug data.
"""

import hashlib
import os
import platform
import runpy
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CORE = Path("lightgrad/_core")
DEBUG = os.environ.get("LIGHTGRAD_DEBUG") == "1"
RUNTIME = "lightgrad._core.runtime"  # Cython's support code, which each module would otherwise repeat
JOBS = os.cpu_count() or 1

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": DEBUG,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
    "annotation_typing": False,
    # Compiled functions then bind like Python ones, so `Tensor.sum = sum` needs no wrapper.
    "binding": True,
}
COMMON_FLAGS = ["-g" if DEBUG else "-g0", "-pthread", "-fno-math-errno", f"-I{CORE}"]
MODULE_FLAGS = ["-O3", "-fno-plt", "-ffp-contract=off", "-DCYTHON_CLINE_IN_TRACEBACK=0"]
SIMD_FLAGS = ["-O3", "-ffp-contract=fast", "-fno-trapping-math", "-fvisibility=hidden", "-Wno-psabi"]
LINK_FLAGS = ["-pthread"] if DEBUG else ["-pthread", "-Wl,-x"]  # local symbols are a tenth of the size
INSTRUCTION_SETS: dict[str, list[str]] = {"baseline": []}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma", "-mf16c"]
    INSTRUCTION_SETS["avx512"] = ["-mfma", "-mf16c", "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]


def build_folder() -> Path:
    """One folder for each interpreter and set of flags: objects from different builds never mix."""
    environment = [os.environ.get(name) for name in ("CC", "CFLAGS", "LDFLAGS")]
    settings = repr((DIRECTIVES, COMMON_FLAGS, MODULE_FLAGS, SIMD_FLAGS, INSTRUCTION_SETS, environment))
    digest = hashlib.sha256(settings.encode()).hexdigest()[:8]
    return Path("build") / f"{sysconfig.get_config_var('SOABI')}-{digest}"


class IncrementalBuild(build_ext):
    def build_extensions(self) -> None:
        from Cython.Build import cythonize

        translated = cythonize(
            [Extension(extension.name, extension.sources) for extension in self.extensions],
            build_dir=str(build_folder()),
            compiler_directives=DIRECTIVES,
            shared_utility_qualified_name=RUNTIME,
            shared_utility_features_disabled=["MemoryView"],
            nthreads=JOBS,
            quiet=True,
        )
        by_name = {module.name: module for module in translated}
        with ThreadPoolExecutor(JOBS) as executor:
            list(executor.map(lambda extension: self.link(extension, by_name), self.extensions))

    def link(self, extension: Extension, translated: dict[str, Extension]) -> None:
        pyx = Path(*extension.name.split(".")).with_suffix(".pyx")
        module = translated[extension.name]
        flags = [*MODULE_FLAGS, f"-I{pyx.parent}"]
        objects = [self.compile(Path(module.sources[0]), "module", flags, list(map(Path, module.depends)))]
        if (helper := pyx.with_name(f"{pyx.stem}_impl.c")).exists():
            objects.append(self.compile(helper, "module", flags, list(pyx.parent.glob("*.h"))))
        if (kernels := pyx.parent / "simd" / f"{pyx.stem}.c").exists():
            headers = [*kernels.parent.glob("*.h"), *CORE.glob("kernels/*.h")]
            for name, isa_flags in INSTRUCTION_SETS.items():
                objects.append(
                    self.compile(kernels, name, [*SIMD_FLAGS, *isa_flags, f"-DLG_ISA={name}"], headers)
                )
        self.compiler.link_shared_object(
            objects, self.get_ext_fullpath(extension.name), libraries=["m"], extra_postargs=LINK_FLAGS
        )

    def compile(self, source: Path, variant: str, flags: list[str], headers: list[Path]) -> str:
        folder = str(build_folder() / variant)
        (target,) = map(Path, self.compiler.object_filenames([str(source)], output_dir=folder))
        newest = max(path.stat().st_mtime for path in (source, *headers) if path.exists())
        if self.force or not target.exists() or target.stat().st_mtime < newest:
            self.compiler.compile([str(source)], output_dir=folder, extra_postargs=[*COMMON_FLAGS, *flags])
        return str(target)


def extensions() -> list[Extension]:
    sources = sorted(CORE.rglob("*.pyx"))
    modules = [Extension(".".join(path.with_suffix("").parts), [str(path)]) for path in sources]
    return [*modules, Extension(RUNTIME, [])]


if __name__ == "__main__":
    runpy.run_path("derive.py", run_name="__main__")
    setup(ext_modules=extensions(), cmdclass={"build_ext": IncrementalBuild})
