"""Draw a forking-paths result as HTML: a tested outcome's probability after each token of a text."""

from playground.evaluate.forks.estimates import Estimate
from playground.evaluate.forks.result import Forks
from playground.ui.drawing.markup import FOR, GREY, Html, element, figure, fill, heading, note, percent, sheet, visible


def draw_forks(forks: Forks) -> str:
    """HTML for an outcome's probability after each token: a summary, the shaded text, and a curve with its interval."""
    titles = list(map(_title, ["Before the text", *map(visible, forks.labels)], forks.estimates))
    shaded = (
        element("span", token, style=fill(FOR, 0.55 * estimate.probability), title=title)
        for token, estimate, title in zip(forks.tokens, forks.estimates[1:], titles[1:], strict=True)
    )
    axes = f"display:flex;height:120px;margin-top:8px;border:solid rgba({GREY},0.6);border-width:0 0 1px 1px"
    return figure(
        heading(forks.finding),
        sheet(*shaded),
        element("div", *map(_column, forks.estimates, titles), style=axes),
        note(
            f"The chance of {forks.outcome} within {forks.length:,} tokens, from 0 to 100%, with its 95% interval: "
            f"before the text, then after each token. {len(forks.continuations):,} continuations, seed {forks.seed}."
        ),
        *map(note, forks.notices),
    )


def _title(name: str, estimate: Estimate) -> str:
    return "{} · {} ({} to {})".format(name, *map(percent, estimate))


def _column(estimate: Estimate, title: str) -> Html:
    def band(low: float, height: str, opacity: float) -> Html:
        return element(
            "div", style=f"position:absolute;width:100%;bottom:{low:.1%};height:{height};{fill(FOR, opacity)}"
        )

    marks = band(estimate.low, f"{estimate.high - estimate.low:.1%}", 0.2), band(estimate.probability, "2px", 1)
    return element("div", *marks, style="position:relative;flex:1", title=title)
