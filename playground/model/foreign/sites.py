"""The hook points (sites) of a user's module: the outputs of its submodules, under their own names."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from playground.errors import PlaygroundError
from playground.model.foreign.network import ForeignNetwork
from playground.model.foreign.probe import trial_ids
from playground.model.sites import SUBMODULE, PassEdits, SiteEdit

_TRIAL_LENGTHS = (7, 11)  # with two, a width cannot pass for the positions


class SubmoduleSites:
    """The hook points of a user's module: finds the submodules that give one tensor, and applies edits to those."""

    def __init__(self, network: ForeignNetwork) -> None:
        self._network = network
        lengths = {network.padded_length(min(length, network.context)) for length in _TRIAL_LENGTHS}
        trials = {length: self._output_shapes(length) for length in lengths}
        self.position_axes: dict[str, list[int]] = {}  # by the site's name
        for name, shape in next(iter(trials.values())).items():
            if all(len(shapes.get(name, ())) == len(shape) for shapes in trials.values()):
                axes = [at for at in range(len(shape)) if all(trials[size][name][at] == size for size in lengths)]
                self.position_axes[name] = axes if len(lengths) > 1 else axes[:1]

    def _output_shapes(self, length: int) -> dict[str, torch.Size]:
        outputs: dict[str, list[torch.Size]] = defaultdict(list)

        def record(name: str, _: nn.Module, given: Any, output: Any) -> None:
            if isinstance(x := _first(output), Tensor) and x.is_floating_point() and x.ndim:
                outputs[name].append(x.shape)

        with ExitStack() as hooks, torch.inference_mode(False), torch.no_grad():
            for name, module in self._submodules().items():
                with suppress(RuntimeError):  # TorchScript takes no hooks
                    hooks.enter_context(module.register_forward_hook(partial(record, name)))
            if self._submodules():
                self._network.forward([trial_ids(self._network, length)])
        return {name: shapes[0] for name, shapes in outputs.items() if len(shapes) == 1}

    def _submodules(self) -> dict[str, nn.Module]:
        """The user's module's submodules by name, looked up anew for each pass, as they may be replaced."""
        root = self._network.function
        return {name: part for name, part in root.named_modules() if name} if isinstance(root, nn.Module) else {}

    @contextmanager
    def hooked(self, edits: Sequence[SiteEdit], length: int) -> Iterator[None]:
        """A context in which forward hooks apply these activation edits to a pass over one text of this length."""
        applied, calls, modules = PassEdits(), Counter[str](), self._submodules()
        applied.add(edits, slice(None), torch.arange(length, device=self._network.device))

        def edit(name: str, _: nn.Module, given: Any, output: Any) -> Any:
            calls[name] += 1
            x = _first(output).clone()
            rows = self._rows(x, name, length)
            rows.copy_(applied.apply(rows, name, SUBMODULE))
            if isinstance(output, Tensor):
                return x
            return getattr(output, "_make", type(output))([x, *output[1:]])

        names = dict.fromkeys(edit.site.kind for edit in edits)
        with ExitStack() as hooks:
            for name in filter(modules.__contains__, names):
                hooks.enter_context(modules[name].register_forward_hook(partial(edit, name)))
            yield
        if odd := next((name for name in names if calls[name] != 1), None):
            raise PlaygroundError(f"{odd} ran {calls[odd]} times on this text; name a submodule that runs once.")

    def _rows(self, x: Tensor, name: str, length: int) -> Tensor:
        """A view of submodule `name`'s output `x` with the position axis first, and no batch axis or padding."""
        axes = self.position_axes[name]
        for axis in axes:
            x = x.narrow(axis, 0, length)
        if not axes:
            return x[0] if len(x) == 1 and x.ndim > 1 else x
        x = x.movedim(axes[0], 0)
        return x.squeeze(1) if x.ndim > 1 and 1 not in axes[1:] else x


def _first(output: Any) -> Any:
    return output[0] if isinstance(output, tuple | list) and output else output
