"""The sampling parameters of sequential Monte Carlo. `engine/decoders/particles.py` reads them."""

from playground.sampling.registry import constraints, declare
from playground.sampling.settings import SEARCH, Knob, Settings

_RIVALS = ("num_beams", "best_of", "penalty_alpha")


def _rival(settings: Settings) -> str:
    rival = next((name for name in settings.changed() if name in _RIVALS), None)
    return f"particles and {rival} are two ways to choose a text; switch one of them off." if rival else ""


def _nothing_to_weigh(settings: Settings) -> str:
    has_work = settings.power > 1 or constraints(settings)
    return "" if has_work else "particles only costs time without a grammar, a ban or a power above 1."


def _no_particles(settings: Settings) -> str:
    return (
        "" if settings.particles > 1 else "power weighs whole texts, which takes particles; set particles, say to 16."
    )


declare(
    particles=Knob("Particles", 1, SEARCH, (1, 64, 1), le=1024, aliases="sequential Monte Carlo, SMC, particle filter",
        scope="run", refusal=_rival, notice=_nothing_to_weigh,
        help="Follow this many texts and draw one, so that a grammar or a ban keeps the model's odds."),
    power=Knob("Power", 1.0, SEARCH, (1, 8, 0.1), le=100, aliases="power sampling, sharpening, sequence temperature",
        scope="run", refusal=_no_particles,
        help="With particles, favour likely whole texts, where temperature favours likely single tokens."),
)  # fmt: skip
