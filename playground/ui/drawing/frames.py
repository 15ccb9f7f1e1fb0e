"""Rows as a pandas DataFrame."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame


def frame(rows: Iterable[Sequence[Any]], columns: Sequence[str]) -> "DataFrame":
    from pandas import DataFrame  # here, as it takes half a second

    return DataFrame(list(rows), columns=list(columns))
