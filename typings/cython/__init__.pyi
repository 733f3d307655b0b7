# Cython's own annotations leave its decorators untyped. Pointers and C structs are Any.
import builtins
from typing import Any

type bint = bool
type int = builtins.int  # noqa: A001
type uint = builtins.int
type uchar = builtins.int
type long = builtins.int
type size_t = builtins.int
type Py_ssize_t = builtins.int
type double = builtins.float

class _Decorator:
    def __call__[T](self, definition: T, /) -> T: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...

ccall: _Decorator
cclass: _Decorator
cfunc: _Decorator
final: _Decorator
gil: _Decorator
inline: _Decorator
nogil: _Decorator
with_gil: _Decorator

def boundscheck(enabled: bool, /) -> _Decorator: ...
def cdivision(enabled: bool, /) -> _Decorator: ...
def initializedcheck(enabled: bool, /) -> _Decorator: ...
def wraparound(enabled: bool, /) -> _Decorator: ...
def exceptval(value: object = ..., /, *, check: bool = ...) -> _Decorator: ...
def __getattr__(name: str) -> Any: ...
