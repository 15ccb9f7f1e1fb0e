"""What the interpretability analyses share: the model's interface, clean and corrupted prompts, and progress bars."""

from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from playground.engine.arguments import is_several, request_of, warn
from playground.engine.engine_client import Program, Progress
from playground.engine.frontend import Frontend
from playground.engine.model_requests import ModelAccess, ModelInput, finite, of_real_ids
from playground.errors import PlaygroundError, brief
from playground.interpret.why import Pair
from playground.model.executor import Work
from playground.tokenizer import Tokenizer

_NO_GAP, _SMALL_GAP = 0.01, 0.2  # in logits
_RESAMPLES = 2000


def finish(model: Frontend, program: Program) -> Any:
    """Run an analysis job on the model with a progress bar, and return the job's last result. Ctrl-C cancels."""
    from tqdm.auto import tqdm

    with tqdm(delay=2, mininterval=0.5, leave=False, bar_format="{l_bar}{bar}| {elapsed}<{remaining}") as bar:
        for result in model.results(program):
            if isinstance(result, Progress):
                bar.total = result.total
                bar.update(result.done - bar.n)
    warn(getattr(result, "notices", ()), 4)
    return result


def whole(text: ModelInput) -> Work:
    """A tokenized text as the input of a forward pass over all of it, which bypasses the KV cache."""
    return Work.whole(text.tokens, text.soft_rows, text.intervention)


def batches(lengths: Sequence[int], tokens: int) -> Iterator[slice]:
    """Yield slices that group consecutive texts into batches of at most `tokens` tokens. A longer text is alone."""
    start = held = 0
    for end, length in enumerate(lengths, 1):
        held += length
        if end == len(lengths) or held + lengths[end] > tokens:
            yield slice(start, end)
            start, held = end, 0


class PromptPair(NamedTuple):
    """One patching example: a clean prompt, a corrupted one of the same length, and the two tokens to compare."""

    clean: ModelInput
    contrast: ModelInput
    tokens: Pair

    @property
    def first_difference(self) -> int:
        """The first position at which the clean and the corrupted prompt differ, or else the last."""
        same = np.equal(self.clean.tokens, self.contrast.tokens)
        return len(same) - 1 if same.all() else int(same.argmin())


def prompt_pairs(
    model: Frontend, prompts: Any, contrasts: Any, token: Any, versus: Any, **knobs: Any
) -> list[PromptPair]:
    """Validated patching examples: clean prompt, corrupted prompt (contrast), target token and rival token.

    Each argument is one value for all pairs, or a list with one for each.
    """
    given = {"prompts": prompts, "contrasts": contrasts, "token": token, "versus": versus}
    lists = {name: value for name, value in given.items() if _is_list(name, value)}
    if len(counts := {len(value) for value in lists.values()} or {1}) > 1 or 0 in counts:
        sizes = " and ".join(f"{name} has {len(value)}" for name, value in lists.items())
        raise PlaygroundError(f"Give one value, or a list with one for each pair; here {sizes}.")
    model.guard.check_batch(count := counts.pop())
    pairs, preset = [], knobs.pop("preset", None)
    for number, row in enumerate(zip(*(lists.get(name, [given[name]] * count) for name in given), strict=True)):
        clean, contrast = (model.model_input(request_of(text, preset, knobs))[0] for text in row[:2])
        pairs.append(pair := PromptPair(clean, contrast, Pair.of(row[2], row[3], model.tokenizer)))
        if len(clean.tokens) != len(contrast.tokens):
            raise PlaygroundError(
                f"The two texts{f' of pair {number}' * (count > 1)} must have the same number of tokens, and have "
                f"{len(clean.tokens)} and {len(contrast.tokens)}: {_shown(pair, model.tokenizer)}. Change a word."
            )
    return pairs


def _is_list(name: str, value: object) -> bool:
    return is_several(value) or (isinstance(value, list | tuple) and (name in ("token", "versus") or not value))


def _shown(pair: PromptPair, tokenizer: Tokenizer) -> str:
    """The tokens of a clean and a corrupted prompt as text for an error message, from shortly before they differ."""
    texts = pair.clean.tokens, pair.contrast.tokens
    start = max(0, next((at for at, ids in enumerate(zip(*texts, strict=False)) if ids[0] != ids[1]), 0) - 12)
    labels = ["|".join(tokenizer.label(token) if token >= 0 else "▪" for token in ids[start:]) for ids in texts]
    return " against ".join(brief("…" * bool(start) + text, 200) for text in labels)


class Baselines(NamedTuple):
    """The unpatched results: each prompt pair's two token ids, and its clean and its corrupted logit difference."""

    ids: list[tuple[int, int]]
    clean: NDArray[np.float64]
    contrast: NDArray[np.float64]
    notices: list[str]

    def restored(self, leads: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The normalised patching effect (0 as corrupted, 1 as clean) of each patch, and its 95% interval.

        `leads` holds patched logit differences, [prompt pair, patch]. The interval is two rows, from a bootstrap over
        the pairs, and NaN for a single pair.
        """
        count, gains, gaps = len(self.ids), leads - self.contrast[:, None], self.clean - self.contrast
        weights = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
        with np.errstate(all="ignore"):
            interval = np.quantile(weights @ gains / (weights @ gaps)[:, None], [0.025, 0.975], axis=0)
        return gains.sum(0) / gaps.sum(), interval if count > 1 else interval * np.nan


def baselines(model: ModelAccess, pairs: Sequence[PromptPair]) -> Generator[Progress, None, Baselines]:
    """Measure each prompt pair's clean and corrupted logit difference, unpatched. Nearly equal means are refused.

    The target token defaults to the clean prompt's likeliest, and the token it is compared with to the corrupted one's.
    """
    ids, leads = [], []
    for part in batches([2 * len(pair.clean.tokens) for pair in pairs], model.chunk):
        logits = model.executor.run_uncached([whole(text) for pair in pairs[part] for text in pair[:2]])
        rows = finite(of_real_ids(logits.float().cpu().numpy(), model.tokenizer))
        for pair, clean, contrast in zip(pairs[part], rows[::2], rows[1::2], strict=True):
            token, versus = Pair(pair.tokens.settled(clean)[0], pair.tokens.versus).settled(contrast)
            ids.append((token, versus))
            leads.append([float(row[token]) - float(row[versus]) for row in (clean, contrast)])
        yield Progress(0, 1)
    clean, contrast = np.array(leads).T
    gaps = np.abs(clean - contrast)

    def described(number: int) -> str:
        token, versus = map(model.tokenizer.label, ids[number])
        leads = f"{token!r} leads {versus!r} by {clean[number]:.2f} and by {contrast[number]:.2f} logits"
        return f"{leads} after {_shown(pairs[number], model.tokenizer)}"

    if abs(clean.mean() - contrast.mean()) < _NO_GAP:
        raise PlaygroundError(
            f"There is no gap to explain{' on average' * (len(pairs) > 1)}: {described(int(gaps.argmin()))}. "
            "Choose a contrast after which the model prefers the other token."
        )
    notices = []
    if small := np.flatnonzero(gaps < _SMALL_GAP).tolist():
        which = f"In {len(small)} of {len(pairs)} pairs the" if len(pairs) > 1 else "The"
        notices.append(f"{which} gap is near zero, so shares of it say little: {described(int(gaps.argmin()))}.")
    return Baselines(ids, clean, contrast, notices)
