"""What all results share: a drawing for notebooks, and rows as a pandas DataFrame."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame


class Drawable:
    """A result that `ui/drawing` can draw. That is imported only when a notebook asks."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        from playground.ui.drawing.results import draw

        return draw(self)


def frame(rows: Iterable[Sequence[Any]], columns: Sequence[str]) -> "DataFrame":
    """These rows as a DataFrame."""
    from pandas import DataFrame  # here, as it takes half a second

    return DataFrame(list(rows), columns=list(columns))
