"""Builds one library from every .pyx under lightgrad/_core, with the SIMD kernels once per instruction set.

A module `x.pyx` brings `x_impl.c` beside it and with `simd/x.c` below it, where those exist.
Objects are kept under build/, so that an edit recompiles only what it touches.
LIGHTGRAD_DEBUG=1 builds with bounds checks and debug data.
"""

import hashlib
import os
import platform
import runpy
import shutil
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CORE = Path("lightgrad/_core")
DEBUG = os.environ.get("LIGHTGRAD_DEBUG") == "1"
RUNTIME = "lightgrad._core.runtime"  # Cython's support code, which each module would otherwise repeat
LIBRARY = Extension("lightgrad._core.library", [str(CORE / "library.c")])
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
COMMON_FLAGS += [] if DEBUG else ["-fno-asynchronous-unwind-tables"]
MODULE_FLAGS = ["-O3", "-fno-plt", "-ffp-contract=off", "-DCYTHON_CLINE_IN_TRACEBACK=0"]
# Much of Cython's C runs only at import or on an error. With these, GCC compiles that for size.
CYTHON_FLAGS = [
    "--param=builtin-expect-probability=100",
    "--param=early-inlining-insns=0",  # which comes before GCC knows what is unlikely
    '-DCYTHON_SMALL_CODE=__attribute__((cold, optimize("Os")))',
    "-Wno-unused-command-line-argument",
    "-Wno-unknown-attributes",
    "-DCYTHON_UNPACK_METHODS=0",
    "-DCYTHON_NO_PYINIT_EXPORT",
    "-fvisibility=hidden",
    "-ffunction-sections",
    "-fno-align-jumps",
]
COLD_FLAGS = ["-Os", "-DCYTHON_USE_DICT_VERSIONS=0", "-DCYTHON_USE_PYLONG_INTERNALS=0"]
SIMD_FLAGS = ["-O3", "-ffp-contract=fast", "-fno-trapping-math", "-fvisibility=hidden", "-Wno-psabi"]
LINK_FLAGS = ["-pthread"] if DEBUG else ["-pthread", "-Wl,-x"]  # local symbols take much room
if not DEBUG and (platform.system(), platform.machine()) == ("Linux", "x86_64"):
    # Each module has copies of Cython's helpers. Gold keeps one of those that are identical.
    LINK_FLAGS += ["-s", "-Wl,-O2", *(["-fuse-ld=gold", "-Wl,--icf=safe"] if shutil.which("ld.gold") else [])]
INSTRUCTION_SETS: dict[str, list[str]] = {"baseline": []}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS["baseline"] = ["-Os"]  # few processors lack AVX2
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma", "-mf16c"]
    INSTRUCTION_SETS["avx512"] = ["-mfma", "-mf16c", "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]
# These spend their time in kernels or in Python, so they are compiled for size.
COLD_MODULES = """
    cpu.caches cpu.extensions cpu.isa cpu.quantized kernels.bridge kernels.devices kernels.dtypes
    kernels.launches kernels.pool ops.attention ops.conv ops.decoding ops.linalg ops.norm ops.pooling
    ops.quantized ops.random ops.recurrent ops.rope ops.scan ops.sort ops.swiglu replay.planning
    replay.recorder tape.graph tape.observers tensor.watching
""".split()  # noqa: SIM905
# These have loops that -O3 unrolls or vectorises.
LOOPING_MODULES = ("cpu.", "ops.reduce", "replay.fusion")


def build_folder() -> Path:
    """One folder for each interpreter and set of flags: objects from different builds never mix."""
    environment = [os.environ.get(name) for name in ("CC", "CFLAGS", "LDFLAGS")]
    flags = COMMON_FLAGS, MODULE_FLAGS, CYTHON_FLAGS, COLD_FLAGS, SIMD_FLAGS, INSTRUCTION_SETS
    settings = repr((DIRECTIVES, flags, COLD_MODULES, LOOPING_MODULES, environment))
    digest = hashlib.sha256(settings.encode()).hexdigest()[:8]
    return Path("build") / f"{sysconfig.get_config_var('SOABI')}-{digest}"


def init_of(module_name: str) -> str:
    """Python would name it by the module's last part alone, which several have in common."""
    return f"init_{module_name.replace('.', '_')}"


def level_of(module_name: str) -> list[str]:
    if module_name in COLD_MODULES:
        return COLD_FLAGS
    return ["-O3" if module_name.startswith(LOOPING_MODULES) else "-O2"]


class IncrementalBuild(build_ext):
    def build_extensions(self) -> None:
        from Cython.Build import cythonize

        sources = {".".join(path.with_suffix("").parts): [str(path)] for path in sorted(CORE.rglob("*.pyx"))}
        modules = cythonize(
            [*(Extension(*source) for source in sources.items()), Extension(RUNTIME, [])],
            build_dir=str(build_folder()),
            compiler_directives=DIRECTIVES,
            shared_utility_qualified_name=RUNTIME,
            shared_utility_features_disabled=["MemoryView"],
            nthreads=JOBS,
            quiet=True,
        )
        with ThreadPoolExecutor(JOBS) as executor:
            objects = [path for paths in executor.map(self.objects_of, modules) for path in paths]
        listed = " ".join(f'X("{module.name}", {init_of(module.name)})' for module in modules)
        folders = [CORE, *(path.parent for path in CORE.glob("*/__init__.py"))]  # a new module touches one
        objects.append(self.compile(CORE / "library.c", "module", [f"-DLG_MODULES(X)={listed}"], folders))
        self.compiler.link_shared_object(
            objects, self.get_ext_fullpath(LIBRARY.name), libraries=["m"], extra_postargs=LINK_FLAGS
        )

    def objects_of(self, module: Extension) -> list[str]:
        pyx = Path(*module.name.split(".")).with_suffix(".pyx")
        flags = [*MODULE_FLAGS, f"-I{pyx.parent}", f"-DPyInit_{pyx.stem}={init_of(module.name)}"]
        generated = [*flags, *CYTHON_FLAGS, *level_of(module.name.removeprefix("lightgrad._core."))]
        objects = [
            self.compile(Path(module.sources[0]), "module", generated, list(map(Path, module.depends)))
        ]
        if (helper := pyx.with_name(f"{pyx.stem}_impl.c")).exists():
            objects.append(self.compile(helper, "module", flags, list(pyx.parent.glob("*.h"))))
        if (kernels := pyx.parent / "simd" / f"{pyx.stem}.c").exists():
            headers = [*kernels.parent.glob("*.h"), *CORE.glob("kernels/*.h")]
            for name, isa_flags in INSTRUCTION_SETS.items():
                objects.append(
                    self.compile(kernels, name, [*SIMD_FLAGS, *isa_flags, f"-DLG_ISA={name}"], headers)
                )
        return objects

    def compile(self, source: Path, variant: str, flags: list[str], headers: list[Path]) -> str:
        folder = str(build_folder() / variant)
        (target,) = map(Path, self.compiler.object_filenames([str(source)], output_dir=folder))
        newest = max(path.stat().st_mtime for path in (source, *headers) if path.exists())
        if self.force or not target.exists() or target.stat().st_mtime < newest:
            self.compiler.compile([str(source)], output_dir=folder, extra_postargs=[*COMMON_FLAGS, *flags])
        return str(target)


if __name__ == "__main__":
    runpy.run_path("derive.py", run_name="__main__")
    setup(ext_modules=[LIBRARY], cmdclass={"build_ext": IncrementalBuild})
