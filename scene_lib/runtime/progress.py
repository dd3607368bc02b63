"""Progress bars, on standard error."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from scene_lib.runtime.settings import get_setting


def show_progress(items: Iterable[Any] | None = None, *, label: str, **options: Any) -> tqdm:
    """Create a progress bar that appears after one second and is cleared at the end.

    Parameters
    ----------
    items : iterable, optional
        The items to iterate over. Without them, the caller updates the bar.
    label : str
        The text before the bar.
    **options
        Passed to `tqdm`, such as `total` and `unit`.

    Returns
    -------
    tqdm
        The bar, which is hidden if `SCENE_LIB_PROGRESS=0`.
    """
    hidden = get_setting("SCENE_LIB_PROGRESS") == "0"
    return tqdm(items, desc=label, delay=1, mininterval=0.5, leave=False, disable=hidden, **options)
