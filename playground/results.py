"""What all results share: a drawing for notebooks, a report as one HTML file, and rows as a pandas DataFrame."""

import weakref
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

if TYPE_CHECKING:
    from pandas import DataFrame

Frame: TypeAlias = "DataFrame"  # for annotations, without importing pandas
_Result = TypeVar("_Result")


class Drawable:
    """The base class of results that show as HTML in a notebook, and can be saved as an HTML report."""

    __slots__ = ()

    def save_html(self, path: str | Path, *, title: str = "", inside: Iterable[int] = ()) -> None:
        """Save the result as one HTML file that works offline (see `docs/reports.md`).

        `inside` lists the positions of a run's or a score's tokens for which to include attribution and the logit lens.
        """
        from playground.ui.report.saving import save

        save(self, path, title, inside)

    def _repr_html_(self) -> str:
        from playground.ui.drawing.results import draw

        return draw(self)

    def _repr_mimebundle_(self, include: Collection[str] | None = None, **_: object) -> dict[str, str]:
        """The result's HTML and plain text for IPython. The HTML is made first, as it waits for a run to end."""
        if include and "text/html" not in include:
            return {}
        from playground.ui.report.saving import for_notebook

        return {"text/html": for_notebook(self, self._repr_html_()), "text/plain": repr(self)}


@dataclass(frozen=True)
class Origin:
    """A result's provenance, for its HTML report: the request, the model's name and a weak reference to the model."""

    name: str = ""
    request: Any = None
    against: str = ""  # the name of a score's second model
    model: Callable[[], Any] = lambda: None

    @classmethod
    def of(cls, model: Any, request: Any = None, against: Any = None) -> Self:
        return cls(model.name, request, getattr(against, "name", ""), weakref.ref(model))

    def mark(self, result: _Result) -> _Result:
        vars(result)["_origin"] = self
        return result

    def __reduce__(self) -> tuple[type[Self], tuple[str, None, str]]:
        return type(self), (self.name, None, self.against)


def origin_of(result: object) -> Origin:
    return getattr(result, "_origin", None) or Origin()


def frame(rows: Iterable[Sequence[Any] | Mapping[str, Any]], columns: Sequence[str]) -> Frame:
    """A pandas DataFrame of these rows. pandas is imported on first use."""
    from pandas import DataFrame  # here, as it takes half a second

    return DataFrame(list(rows), columns=list(columns))
