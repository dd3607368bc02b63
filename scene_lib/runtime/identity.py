"""Content digests of users' objects, for cache keys and records.

A `repr` does not identify an object: two networks with different weights have the same one, as do two versions of a
function. The digest covers the object's state and, for code that is not installed, the code itself.

A record is the stored JSON result of evaluating a method.
"""

import copyreg
import dis
import hashlib
import inspect
import os
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch


def compute_digest(value: Any) -> str | None:
    """Hash the content of any object.

    Parameters
    ----------
    value : object
        Tensors and arrays are hashed by their values, the path of an existing file by the file's bytes, installed code
        by its name and version, and other functions and classes by their bytecode and the values that it refers to.

    Returns
    -------
    str or None
        The SHA-256 in hexadecimal, or None if some state cannot be read, as with an open file, a native handle or
        the `Path` of a directory.
    """
    hasher = _ContentHasher()
    try:
        hasher.add_value(value)
    # An object's own `__reduce_ex__` may raise anything.
    except Exception:
        return None
    return hasher.sha256.hexdigest()


@cache
def is_installed(module_name: str) -> bool:
    """Return whether a module has a version that identifies its code.

    Parameters
    ----------
    module_name : str
        A dotted name. Only its top-level package is examined.

    Returns
    -------
    bool
        True if it is part of Python, of an installed package or of this library.
    """
    package = module_name.partition(".")[0]
    if package == "scene_lib" or package in sys.stdlib_module_names:
        return True
    spec = getattr(sys.modules[package], "__spec__", None) if package in sys.modules else find_spec(package)
    roots = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("purelib")]
    return package != "__main__" and spec is not None and any(map(Path(spec.origin or "").is_relative_to, roots))


class _ContentHasher:
    def __init__(self) -> None:
        self.sha256 = hashlib.sha256()
        # The objects being visited, by `id`, with their depth: a reference cycle is hashed as that depth.
        self.ancestors: dict[int, int] = {}

    def add_value(self, value: Any) -> None:
        if id(value) in self.ancestors:
            self.add_bytes("cycle", b"%d" % self.ancestors[id(value)])
        elif type(value) is bytes:
            self.add_bytes("bytes", value)
        elif value is None or value is ... or type(value) in (bool, int, float, complex, str):
            self.add_bytes("scalar", ascii(value).encode())
            self.add_file(value)
        elif type(value) is np.ndarray and not value.dtype.hasobject:
            self.add_bytes(f"array {value.dtype} {value.shape}", value.tobytes())
        else:
            self.ancestors[id(value)] = len(self.ancestors)
            children = _list_children(value)
            self.add_bytes(type(value).__name__, b"%d" % len(children))
            for child in children:
                self.add_value(child)
            self.add_file(value)
            del self.ancestors[id(value)]

    def add_file(self, value: Any) -> None:
        # `Path.is_file` raises on a string that is too long to be a path.
        if isinstance(value, str | Path) and os.path.isfile(value):  # noqa: PTH113
            with Path(value).open("rb") as file:
                self.add_bytes("file", hashlib.file_digest(file, "sha256").digest())

    def add_bytes(self, tag: str, content: bytes) -> None:
        self.sha256.update(f"{tag} {len(content)} ".encode())
        self.sha256.update(content)


def _list_children(value: Any) -> list[Any]:
    """Return the values that together determine `value`."""
    match value:
        case list() | tuple() if type(value) in (list, tuple):
            return list(value)
        case dict() if type(value) is dict:
            return list(value.items())
        case set() | frozenset():
            return sorted(value, key=repr)
        case Path() if value.is_dir():
            raise TypeError(f"The files that are read from the directory {value} are not known.")
        case torch.Tensor() if value.is_quantized:
            return [str(value.dtype), value.dequantize()]
        case torch.Tensor():
            content = value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
            return [str(value.dtype), tuple(value.shape), content]
        case ModuleType():
            return [_get_versioned_name(value.__name__)]
        case type():
            return _list_class_children(value)
        case FunctionType():
            return _list_function_children(value)
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if inspect.isroutine(value) and hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if inspect.isbuiltin(value):
        return [value.__module__, value.__qualname__, value.__self__]
    # Pickle's protocol gives any other object's constructor and state, and raises where there is none.
    reducer = copyreg.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [type(value), reduced, getattr(value, "__wrapped__", None)]
    return [list(item) if isinstance(item, Iterator) else item for item in reduced]


def _list_class_children(cls: type) -> list[Any]:
    if is_installed(cls.__module__):
        version = getattr(cls, "version", None)
        return [_get_versioned_name(cls.__module__), cls.__qualname__, version if isinstance(version, int) else None]
    # Python, `abc` and scikit-learn's metadata routing add members that do not affect any output.
    members = {
        name: member
        for name, member in vars(cls).items()
        if (inspect.isfunction(member) or not name.startswith(("__", "_abc_"))) and not name.endswith("_request")
    }
    return [cls.__qualname__, cls.__bases__, members]


def _list_function_children(function: FunctionType) -> list[Any]:
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    module_name = function.__globals__.get("__name__", "__main__")
    if is_installed(module_name):
        return [_get_versioned_name(module_name), function.__qualname__, function.__code__.co_firstlineno, closure]
    names = sorted(set(_iterate_names(function.__code__)))
    references = _select_references(function.__globals__, names, frozenset())
    return [function.__code__, function.__defaults__, function.__kwdefaults__, vars(function), closure, references]


def _select_references(namespace: Mapping[str, Any], names: list[str], visited: frozenset[str]) -> dict[str, Any]:
    """Return the entries of `namespace` that code using `names` can access, also through users' own modules."""
    references = {name: namespace[name] for name in names if name in namespace}
    for name, value in references.items():
        if isinstance(value, ModuleType) and not is_installed(value.__name__):
            is_cycle = value.__name__ in visited
            references[name] = None if is_cycle else _select_references(vars(value), names, visited | {value.__name__})
    return references


def _iterate_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME" and not is_installed(instruction.argval):
            raise TypeError(f"{code.co_name} imports {instruction.argval} when it runs, so that code is not known.")
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)


def _get_versioned_name(module_name: str) -> str:
    if not is_installed(module_name):
        raise TypeError(f"The module {module_name} has no version that identifies its code.")
    package = module_name.partition(".")[0]
    return f"{module_name} {vars(sys.modules[package]).get('__version__', '')}"
