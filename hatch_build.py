"""Build hook: compiles the bindings to the system's libnetsnmp and librrd, and the hot loops."""

import runpy
import shutil
import tempfile
from pathlib import Path
from typing import Any

from cffi import VerificationError
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Each package that has a binding.py, and the Debian package with its library's headers.
_BINDINGS = {"collectors/snmp": "libsnmp-dev", "collectors/store": "librrd-dev"}


class CompileBindings(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for package, header_package in _BINDINGS.items():
            try:
                module_name = _compile_binding(Path(self.root, package))
            except VerificationError as error:
                raise SystemExit(
                    f"{package}/binding.py did not compile: {error}\n"
                    f"It needs a C compiler and headers: apt install gcc libc6-dev {header_package}"
                ) from None
            build_data["artifacts"].append(f"/{package}/{module_name}")
        extensions = runpy.run_path(f"{self.root}/build_extensions.py")["build_extensions"]()
        if version != "editable":  # which imports them from the checkout
            build_data["force_include"] |= {str(path): str(path) for path in extensions}
        build_data.update(pure_python=False, infer_tag=True)


def _compile_binding(package_directory: Path) -> str:
    """Compile binding.py into `package_directory`, and return the module's file name."""
    ffi = runpy.run_path(str(package_directory / "binding.py"))["build_ffi"]()
    with tempfile.TemporaryDirectory() as build_directory:
        module = Path(ffi.compile(tmpdir=build_directory))
        # A running process has the old file mapped, so it is replaced, not overwritten.
        (package_directory / module.name).unlink(missing_ok=True)
        shutil.copy(module, package_directory)
    return module.name
