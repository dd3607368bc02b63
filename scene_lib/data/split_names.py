"""Recognising the names that directories, label tables and table cells give to a dataset's splits."""

import re
from collections.abc import Iterable
from functools import lru_cache

TRAIN, VALIDATION, TEST, UNLABELLED = "train", "validation", "test", "unlabelled"

_SPELLINGS = {
    TRAIN: "train training trainval trn",
    VALIDATION: "val valid validate validation dev eval evaluation",
    TEST: "test testing holdout tst",
    UNLABELLED: "pred predict prediction predictions inference unlabelled unlabeled",
}
_SPLIT_BY_WORD = {word: split for split, words in _SPELLINGS.items() for word in words.split()}
# Words that describe how data are stored, and so do not name a class.
_GENERIC_WORDS = frozenset(
    "annotation annotations classes data dataset file files folder image images img imgs jpeg jpg "  # noqa: SIM905
    "label labels list meta metadata part photo photos pictures png seg set split splits v".split()
)
_COMPOUND = re.compile(f"({'|'.join(_SPLIT_BY_WORD)})({'|'.join(sorted(_GENERIC_WORDS))})")


def tokenise_name(name: str) -> list[str]:
    """Split a name into words at non-letters and at camel-case boundaries.

    Parameters
    ----------
    name : str
        A directory name, file stem, column name or cell.

    Returns
    -------
    list of str
        The words in lower case.
    """
    words: list[str] = []
    for word in re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()):
        words += match.groups() if (match := _COMPOUND.fullmatch(word)) else [word]
    return words


@lru_cache(maxsize=4096)
def parse_split_name(name: str) -> tuple[str, tuple[str, ...]]:
    """Separate a name into the split that it mentions and its other non-generic words.

    Parameters
    ----------
    name : str
        A directory name, file stem, column name or cell.

    Returns
    -------
    split : str
        Empty unless `name` mentions exactly one split. "train_val" is a training split.
    qualifiers : tuple of str
        `()` for "seg_train"; `("station",)` for "train_station".
    """
    words = tokenise_name(name)
    splits = {_SPLIT_BY_WORD[word] for word in words if word in _SPLIT_BY_WORD}
    if splits == {TRAIN, VALIDATION}:
        splits = {TRAIN}
    qualifiers = tuple(word for word in words if word not in _SPLIT_BY_WORD and word not in _GENERIC_WORDS)
    return splits.pop() if len(splits) == 1 else "", qualifiers


def identify_split(name: str) -> str:
    """Identify the split that a name denotes.

    Parameters
    ----------
    name : str
        A directory name, file stem, column name or cell.

    Returns
    -------
    str
        The split; empty if `name` mentions none, or also has a non-generic word, as "train_station" does.
    """
    split, qualifiers = parse_split_name(name)
    return "" if qualifiers else split


def find_split_in_path(parts: Iterable[str]) -> str:
    """Apply `identify_split` to the components of a path.

    Parameters
    ----------
    parts : iterable of str
        Directory names.

    Returns
    -------
    str
        The first split that one of them denotes, or an empty string.
    """
    return next(filter(None, map(identify_split, parts)), "")


def is_generic_name(name: str) -> bool:
    """Return whether a name is too generic to be a class.

    Parameters
    ----------
    name : str
        A directory name, file stem, column name or cell.

    Returns
    -------
    bool
        True if it consists of split names and generic words, as "images" and "train_labels" do.
    """
    return bool(tokenise_name(name)) and not parse_split_name(name)[1]


def is_unlabelled_name(name: str) -> bool:
    """Return whether a name is the placeholder class that annotation tools give to images without a label.

    Parameters
    ----------
    name : str
        A class name.

    Returns
    -------
    bool
        True for "unlabelled" and "unlabeled", in any case.
    """
    return name.lower() in ("unlabelled", "unlabeled")
