"""The sampling parameter `watermark_key`. It is no logits processor, as it changes only the draw's noise."""

from playground.sampling.registry import declare, enabled_stages
from playground.sampling.settings import BANS, Knob, Settings
from playground.sampling.values import Text
from playground.sampling.watermark import Watermark


def _no_draw(settings: Settings) -> str:
    if settings.num_beams > 1 or settings.particles > 1:
        return "watermark_key leaves no mark with beams or particles, which choose among whole texts."
    stages = enabled_stages(settings)
    names = {stage.name for stage in stages}
    is_cold = not (settings.temperature or settings.temperature_schedule or settings.dynatemp_range)
    keeps_one = (settings.top_k == 1 and not settings.top_k_schedule and "top_k" in names) or any(
        name in names and getattr(settings, name) == value for name, value in (("top_p", 0), ("min_p", 1))
    )
    if is_cold or keeps_one or any(stage.lookahead for stage in stages):
        return "watermark_key leaves no mark, as these settings are greedy and leave nothing to chance."
    return ""


declare(
    watermark_key=Knob("Watermark key", "", BANS, form="text", type=Text, scope="run", secret=True, notice=_no_draw,
        aliases="Aaronson, Gumbel watermark, detect", prepare=lambda settings, _: Watermark(settings.watermark_key),
        help="Mark the text, without changing its odds, so that Score can find it with the same key. The key is "
        "never saved or shared."),
)  # fmt: skip
