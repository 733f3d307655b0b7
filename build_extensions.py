"""Compiles each module that has the line `import cython` into an extension module beside it.

hatch_build.py runs this at installation. Run it directly after editing such a module.
"""

import ctypes.util
import hashlib
import os
import re
import shutil
import sysconfig
import tempfile
from contextlib import chdir
from pathlib import Path

import Cython
from Cython.Build.Dependencies import create_dependency_tree, cythonize
from setuptools import Distribution, Extension

ROOT = Path(__file__).resolve().parent
# Cython's memoryview code, which would otherwise triple each module's compile time.
RUNTIME_MODULE = "_peakhold_cython"
_PACKAGES = ("collectors", "flows", "monitoring")
_CACHE_DIRECTORY = Path("build/extensions")
_SUFFIX: str = sysconfig.get_config_var("EXT_SUFFIX")
_DIRECTIVES = {"auto_pickle": False, "show_performance_hints": False}
_MARKER = re.compile(rb"^import cython\b", re.MULTILINE)


def find_sources() -> dict[str, Path]:
    """Return the source of each compiled module, relative to ROOT, by module name."""
    paths = [
        path.relative_to(ROOT)
        for package in _PACKAGES
        for path in sorted((ROOT / package).rglob("*.py"))
        if _MARKER.search(path.read_bytes())
    ]
    return {".".join(path.with_suffix("").parts): path for path in paths}


def build_extensions() -> list[Path]:
    """Bring every extension module up to date, and return their paths relative to ROOT."""
    with chdir(ROOT):
        sources = {name: [path] for name, path in find_sources().items()}
        sources[RUNTIME_MODULE] = []
        cached = {name: _get_cache_path(name, paths) for name, paths in sources.items()}
        if stale := {name: sources[name] for name, path in cached.items() if not path.exists()}:
            _compile_modules(stale, cached)
        targets = {Path(name.replace(".", "/") + _SUFFIX): path for name, path in cached.items()}
        for package in _PACKAGES:
            # One left from another revision would hide the source. cffi's begin with "_".
            for path in set(Path(package).rglob(f"[!_]*{_SUFFIX}")) - set(targets):
                path.unlink()
        for target, path in targets.items():
            if not target.exists() or target.read_bytes() != path.read_bytes():
                _replace_file(path, target)
        return list(targets)


def _get_cache_path(name: str, sources: list[Path]) -> Path:
    """Return a path that changes with anything that the module `name` is compiled from."""
    digest = hashlib.sha256(Cython.__version__.encode() + Path(__file__).read_bytes())
    tree = create_dependency_tree()
    for source in map(str, sources):
        for content in sorted(Path(path).read_bytes() for path in tree.all_dependencies(source)):
            digest.update(content)
        for library in tree.distutils_info(source).values.get("libraries", ()):
            digest.update(str(ctypes.util.find_library(library)).encode())  # its ABI version
    return _CACHE_DIRECTORY / f"{name}-{digest.hexdigest()[:16]}{_SUFFIX}"


def _compile_modules(sources: dict[str, list[Path]], outputs: dict[str, Path]) -> None:
    job_count = os.process_cpu_count() or 1
    _CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as build_directory:
        extensions = cythonize(
            [
                Extension(name, list(map(str, paths)), extra_compile_args=["-O3"])
                for name, paths in sources.items()
            ],
            build_dir=build_directory,
            compiler_directives=_DIRECTIVES,
            shared_utility_qualified_name=RUNTIME_MODULE,
            nthreads=job_count if len(sources) > 1 else 0,
            quiet=True,
        )
        command = Distribution({"ext_modules": extensions}).get_command_obj("build_ext")
        command.build_lib = command.build_temp = build_directory
        command.parallel = job_count
        command.ensure_finalized()
        command.run()
        for name in sources:
            _replace_file(Path(command.get_ext_fullpath(name)), outputs[name])


def _replace_file(source: Path, target: Path) -> None:
    # A running process has the old file mapped, so it must not be overwritten in place.
    Path(shutil.copy(source, f"{target}.{os.getpid()}")).replace(target)


if __name__ == "__main__":
    build_extensions()
