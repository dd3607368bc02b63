"""The library's settings: `config_context`, with environment variables as its defaults.

Each setting is read when it is used, so a notebook can change it between cells.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import MappingProxyType
from typing import Any

from platformdirs import user_cache_path

from scene_lib.runtime.errors import InputError

# The only definition of the repository's URL: launch buttons and set-up cells derive from it.
# The project is not published yet; GitHub allows no underscore in an account name, so nobody can register this one.
REPOSITORY = "https://github.com/YOUR_ACCOUNT/scene_lib"
BRANCH = "main"
PRECISION_NAMES = ("float32", "bfloat16")

# Keyed by the environment variable that each value overrides.
_overrides: ContextVar[Mapping[str, str]] = ContextVar("settings", default=MappingProxyType({}))


def config_context(
    *,
    device: Any = None,
    precision: str | None = None,
    cache_directory: str | os.PathLike[str] | None = None,
    data_directory: str | os.PathLike[str] | None = None,
    use_cache: bool | None = None,
) -> AbstractContextManager[None]:
    """Override settings inside a `with` block.

    The settings apply to the calling thread, and to the worker threads and Dask tasks that the library starts from
    it. Blocks nest. A parameter that is None keeps its current value.

    Parameters
    ----------
    device : str or torch.device, optional
        The torch device. Default: `SCENE_LIB_DEVICE`, else a usable accelerator, else the CPU.
    precision : {"float32", "bfloat16"}, optional
        The precision of networks. Default: `SCENE_LIB_PRECISION`, else bfloat16 where the hardware has it.
    cache_directory : path, optional
        The directory of cached features and checkpoints. Default: `SCENE_LIB_CACHE`, else the user's cache directory.
    data_directory : path, optional
        The directory of datasets and weights. Default: `SCENE_LIB_DATA`, else `data` in the cache directory.
    use_cache : bool, optional
        Whether features and checkpoints are read from and written to the cache. Default: true, unless
        `SCENE_LIB_USE_CACHE` is 0.

    Returns
    -------
    context manager

    Examples
    --------
    >>> import scene_lib as sl
    >>> scenes = sl.load_dataset("rooms", budget="quick", per_class=2)
    >>> with sl.config_context(device="cpu", use_cache=False):
    ...     model = sl.create_method("tiny-image").fit(scenes)
    """
    if precision not in (None, *PRECISION_NAMES):
        raise InputError(f"precision must be 'float32' or 'bfloat16', not {precision!r}.")
    if use_cache not in (None, True, False):
        raise InputError(f"use_cache must be True or False, not {use_cache!r}.")
    values = {
        "SCENE_LIB_DEVICE": device,
        "SCENE_LIB_PRECISION": precision,
        "SCENE_LIB_CACHE": cache_directory and Path(cache_directory).expanduser().absolute(),
        "SCENE_LIB_DATA": data_directory and Path(data_directory).expanduser().absolute(),
        "SCENE_LIB_USE_CACHE": None if use_cache is None else int(use_cache),
    }
    return override_settings({variable: str(value) for variable, value in values.items() if value is not None})


@contextmanager
def override_settings(values: Mapping[str, str]) -> Iterator[None]:
    """Override settings inside a block, without changing the environment.

    Parameters
    ----------
    values : mapping of str to str
        Keyed by environment variable, such as "SCENE_LIB_DEVICE".

    Yields
    ------
    None
        The previous settings are restored when the block exits.
    """
    token = _overrides.set({**_overrides.get(), **values})
    try:
        yield
    finally:
        _overrides.reset(token)


def get_setting(variable: str) -> str:
    """Return the value of a setting.

    Parameters
    ----------
    variable : str
        An environment variable, such as "SCENE_LIB_DEVICE".

    Returns
    -------
    str
        Its override, else its value in the environment, else an empty string.
    """
    return _overrides.get().get(variable) or os.environ.get(variable, "")


def export_settings() -> dict[str, str]:
    """Return the settings in effect, for another process.

    Returns
    -------
    dict of str to str
        Values by environment variable. The cache and data directories are absolute paths.
    """
    environment = {variable: value for variable, value in os.environ.items() if variable.startswith("SCENE_LIB_")}
    directories = {"SCENE_LIB_CACHE": get_cache_directory(), "SCENE_LIB_DATA": get_data_directory()}
    return {**environment, **_overrides.get(), **{name: str(path.absolute()) for name, path in directories.items()}}


def get_cache_directory() -> Path:
    """Return the cache directory, without creating it.

    Returns
    -------
    Path
        `SCENE_LIB_CACHE`, or `scene_lib` in the user's cache directory.
    """
    return Path(get_setting("SCENE_LIB_CACHE") or user_cache_path("scene_lib")).expanduser()


def get_data_directory() -> Path:
    """Return the directory of the datasets, without creating it.

    Returns
    -------
    Path
        `SCENE_LIB_DATA`, or `data` in the cache directory.
    """
    return Path(get_setting("SCENE_LIB_DATA") or get_cache_directory() / "data").expanduser()


def get_cache_limit() -> int:
    """Return the maximum size of the feature cache.

    Returns
    -------
    int
        `SCENE_LIB_CACHE_GB`, 20 by default, converted to bytes.
    """
    text = get_setting("SCENE_LIB_CACHE_GB") or "20"
    try:
        return int(float(text) * 1e9)
    except (ValueError, OverflowError):
        raise InputError(f"SCENE_LIB_CACHE_GB must be a number of gigabytes, not {text!r}.") from None


def is_cache_enabled() -> bool:
    """Return whether cached results are read and written.

    Returns
    -------
    bool
        True unless `use_cache` is false or `SCENE_LIB_USE_CACHE=0`.
    """
    return get_setting("SCENE_LIB_USE_CACHE") != "0"


def is_offline() -> bool:
    """Return whether downloading datasets and weights is forbidden.

    Returns
    -------
    bool
        True if `SCENE_LIB_OFFLINE=1`.
    """
    return get_setting("SCENE_LIB_OFFLINE") == "1"
