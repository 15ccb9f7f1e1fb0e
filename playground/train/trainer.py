"""The training loop, under Lightning Fabric."""

import math
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from playground.checkpoints.aliases import snapshot_folder
from playground.checkpoints.families import ConfigFile, recognise
from playground.errors import PlaygroundError
from playground.model.fabric import make_fabric
from playground.model.machine import choose_device, has_fast_bfloat16
from playground.model.operations import Operations
from playground.model.transformer import Transformer
from playground.tokenizer import ByteTokenizer
from playground.train.base_model import BaseModel
from playground.train.corpus import Tokens, digest
from playground.train.folder import TOKENIZER_KEY, Progress, read_state, write_model, write_state, write_tuned_model
from playground.train.network import FreshWeights, Learner, make_muon
from playground.train.recipe import Budget, Recipe, Tuning
from playground.train.vocabulary import LearntTokenizer

_WARM_UP_STEPS = 30
_TUNING_WARM_UP_STEPS = 10
_COOL_DOWN_SHARE = 0.7
_WEIGHT_DECAY = 0.05
_ADAM_RATES = {"embedding": 5.0, "other": 0.3}  # times Muon's
_STORED_MOMENTUM = "momentum"  # the name in `training.state` of Muon's `momentum_buffer`


class Trainer:
    def __init__(
        self,
        recipe: Recipe | Tuning,
        text: Tokens,
        folder: Path,
        device: str | None,
        base: BaseModel | None = None,
        learnt: LearntTokenizer | None = None,
    ) -> None:
        """Set up a run, resuming from `folder` if it holds one. Fine-tuning needs a `base` model."""
        self._tokenizer = tokenizer = base.tokenizer if base else learnt.tokenizer if learnt else ByteTokenizer()
        self._learnt = learnt
        self.unit = "tokens" if base or learnt else "bytes"
        if len(text) <= recipe.context:
            raise PlaygroundError(
                f"There are {len(text)} {self.unit} to train on, too few for a context of {recipe.context}; "
                "add text or lower --context."
            )
        self._recipe, self._text, self._folder, self._base = recipe, text, folder, base
        origin = {"from": base.name} if base else {"tokenizer": str(learnt.vocabulary)} if learnt else {}
        origin |= {"freeze": str(base.frozen)} if base and not base.is_frozen_as_usual else {}
        self.progress = Progress({**origin, **asdict(recipe), "text": digest(text)})
        saved = read_state(folder)
        if saved:
            self._check_same_run(saved[0])

        chosen = choose_device(device)
        half = not base and has_fast_bfloat16(chosen)  # Pythia's attention scores are too large for bfloat16
        self._fabric = make_fabric(chosen, "bf16-mixed" if half else "32-true")
        self._learner = Learner(self._first_network())
        self.config = self._learner.network.config
        # A special token counts as one byte, as the end-of-text byte does.
        self._token_bytes = np.array([len(piece or b" ") for piece in tokenizer.pieces])
        self._token_bytes[list(tokenizer.special_ids)] = 1
        parts = np.array_split(text, len(text) // 10**6 + 1)  # indexing takes 16 bytes a token
        self._mean_token_bytes = sum(int(self._token_bytes[part].sum()) for part in parts) / len(text)
        self._model = self._fabric.setup_module(self._learner)
        self._optimizers = self._make_optimizers(half)
        self._peak_rates = [[group["lr"] for group in optimizer.param_groups] for optimizer in self._optimizers]
        if saved:
            self._restore(*saved)

    def step(self, budget: Budget) -> float:
        """Take one optimizer step. Returns the batch's loss in bits per byte."""
        began, progress, recipe = time.perf_counter(), self.progress, self._recipe
        left = 1 - budget.spent(progress.step, progress.seconds)
        warm_up = _TUNING_WARM_UP_STEPS if self._base else _WARM_UP_STEPS
        scale = min((progress.step + 1) / warm_up, 1, left / _COOL_DOWN_SHARE)
        starts = self._batch_starts(progress.step)
        loss = self._model(self._windows(self._text, starts, recipe.context))
        if not loss.isfinite():
            raise PlaygroundError(
                f"Training diverged at step {progress.step}; start again with a lower --learning-rate."
            )
        self._fabric.backward(loss)
        torch.nn.utils.clip_grad_norm_(self._learner.parameters(), 1.0)
        for optimizer, rates in zip(self._optimizers, self._peak_rates, strict=True):
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * scale
            optimizer.step()
            optimizer.zero_grad()
        progress.step += 1
        progress.seconds += time.perf_counter() - began
        return float(loss.item()) / math.log(2) / self._bytes_per_token(self._text, starts, recipe.context)

    @torch.no_grad()
    def bits_per_byte(self, text: Tokens, most_windows: int | None = None) -> float:
        """The loss on a text in bits per byte, over disjoint windows; at most `most_windows`, evenly spread."""
        length = min(self._recipe.context, len(text) - 1)
        starts = np.arange(0, len(text) - length, length)
        starts = starts[:: -(-len(starts) // (most_windows or len(starts)))]
        batches = np.array_split(starts, -(-len(starts) // self._recipe.batch))
        total = sum(float(self._model(self._windows(text, batch, length))) * len(batch) for batch in batches)
        return total / len(starts) / math.log(2) / self._bytes_per_token(text, starts, length)

    @property
    def bytes_seen(self) -> int:
        return round(self.progress.step * self._recipe.batch * self._recipe.context * self._mean_token_bytes)

    def save(self) -> None:
        tensors = {f"weights/{name}": tensor.detach() for name, tensor in self._learner.named_parameters()}
        for number, optimizer in enumerate(self._optimizers):
            for index, state in optimizer.state_dict()["state"].items():
                for name, tensor in state.items():
                    tensors[f"{number}/{index}/{_STORED_MOMENTUM if name == 'momentum_buffer' else name}"] = tensor
        if self._learnt:
            tensors[TOKENIZER_KEY] = torch.frombuffer(bytearray(self._learnt.model), dtype=torch.uint8)
        write_state(self._folder, self.progress, {name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
        self._write_model(self._folder)

    def keep_snapshot(self) -> None:
        self._write_model(snapshot_folder(self._folder, self.progress.step))

    def _write_model(self, folder: Path) -> None:
        if self._base:
            return write_tuned_model(folder, self._learner.network, self._base)
        assert isinstance(self._recipe, Recipe)
        write_model(folder, self._learner.network, self._recipe.hugging_face_config(self._tokenizer), self._learnt)

    def _first_network(self) -> Transformer:
        if self._base:
            return self._base.read_network()
        assert isinstance(self._recipe, Recipe)
        _, config = recognise(ConfigFile(self._recipe.hugging_face_config(self._tokenizer), "The recipe"))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self._recipe.seed)
            return Transformer(Operations(config), FreshWeights())

    def _bytes_per_token(self, text: Tokens, starts: np.ndarray, length: int) -> float:
        """The mean UTF-8 length of the tokens that these windows predict."""
        return float(self._token_bytes[text[starts[:, None] + np.arange(1, length + 1)]].mean())

    def _batch_starts(self, step: int) -> np.ndarray:
        """The offsets of this step's windows. Each epoch cuts the text at a new offset and takes every piece once."""
        context, batch = self._recipe.context, self._recipe.batch
        pieces = max(1, (len(self._text) - 1) // context - 1)
        passes, places = np.divmod(np.arange(step * batch, (step + 1) * batch), pieces)
        starts = np.empty(batch, np.int64)
        for number in np.unique(passes):
            random = np.random.default_rng([self._recipe.seed, number])
            offset = random.integers(len(self._text) - pieces * context)
            starts[passes == number] = offset + context * random.permutation(pieces)[places[passes == number]]
        return starts

    def _windows(self, text: Tokens, starts: np.ndarray, length: int) -> Tensor:
        return torch.from_numpy(text[starts[:, None] + np.arange(length + 1)]).to(self._fabric.device, torch.int64)

    def _make_optimizers(self, half: bool) -> list[torch.optim.Optimizer]:
        if self._base:
            parameters = [parameter for parameter in self._learner.parameters() if parameter.requires_grad]
            return [torch.optim.Adam(parameters, self._recipe.learning_rate, betas=(0.9, 0.95), fused=True)]
        groups: dict[str, list[Tensor]] = {"matrix": [], "embedding": [], "other": []}
        for name, parameter in self._learner.network.named_parameters():
            is_matrix = name.startswith("blocks.") and parameter.ndim == 2
            groups["matrix" if is_matrix else name if name == "embedding" else "other"].append(parameter)
        rate = self._recipe.learning_rate
        adam = [{"params": groups[name], "lr": rate * factor} for name, factor in _ADAM_RATES.items()]
        return [make_muon(groups["matrix"], rate, _WEIGHT_DECAY, half), torch.optim.Adam(adam, betas=(0.9, 0.95))]

    def _check_same_run(self, saved: Progress) -> None:
        if "from" in self.progress.recipe and "from" not in saved.recipe:
            raise PlaygroundError(f"{self._folder} holds a run without --from; choose another --out.")
        for name, value in (dict.fromkeys(("from", "tokenizer", "freeze")) | self.progress.recipe).items():
            if (then := saved.recipe.get(name)) != value:
                flag = f"--{name.replace('_', '-')}"
                difference = "other text" if name == "text" else f"no {flag}" if then is None else f"{flag} {then}"
                raise PlaygroundError(
                    f"{self._folder} holds a run with {difference}; use the same, or choose another --out."
                )

    def _restore(self, progress: Progress, tensors: dict[str, Tensor]) -> None:
        self.progress = progress
        weights: dict[str, Tensor] = {}
        states: list[dict[int, dict[str, Tensor]]] = [{} for _ in self._optimizers]
        tensors.pop(TOKENIZER_KEY, None)
        for key, tensor in tensors.items():
            owner, *index, name = key.split("/")
            name = "momentum_buffer" if name == _STORED_MOMENTUM else name
            (weights if owner == "weights" else states[int(owner)].setdefault(int(index[0]), {}))[name] = tensor
        for name, parameter in self._learner.named_parameters():
            parameter.detach().copy_(weights[name])
        for optimizer, state in zip(self._optimizers, states, strict=True):
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
