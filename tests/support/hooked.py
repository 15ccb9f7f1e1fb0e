"""Attribution, ablation and steering on a transformers model, with PyTorch's hooks and none of our code."""

import re
from contextlib import ExitStack

import torch
from transformers import DynamicCache


class Hooked:
    def __init__(self, model):
        model.set_attn_implementation("eager")
        self.model, self.heads = model, model.config.num_attention_heads
        self.blocks = self._all(r"\.(h|layers)\.\d+")
        self.outs = self._all(r"(attn|attention)\.(o_proj|out_proj|c_proj|dense)")
        self.mlps = self._all(r"post_feedforward_layernorm") or self._all(r"\.mlp")
        self.out_norms = self._all("post_attention_layernorm") if self._all("post_feedforward_layernorm") else []
        (self.final_norm,) = self._all(r"^\w+\.(ln_f|norm|final_layer_norm)")

    def _all(self, ending):
        return [module for name, module in self.model.named_modules() if re.search(f"(?:{ending})$", name)]

    @torch.no_grad()
    def run(self, ids, ablate=(), steering=None):
        """`steering` is a layer and a vector. Returns the output, and what some modules were given and gave."""
        given, gave = {}, {}

        def before(module, arguments):
            x = arguments[0].clone()
            if module in self.outs:
                for head in range(self.heads):
                    if f"head {self.outs.index(module)}.{head}" in ablate:
                        x.unflatten(-1, (self.heads, -1))[:, :, head] = 0
            given[module] = x[0].clone()
            if steering and module is self.blocks[steering[0]]:
                x[:, 1:] += steering[1]
            return x, *arguments[1:]

        def after(module, _, output):
            if module in self.mlps and f"mlp {self.mlps.index(module)}" in ablate:
                output = torch.zeros_like(output)
            gave[module] = (output[0] if isinstance(output, tuple) else output)[0]
            return output

        with ExitStack() as hooks:
            for module in (*self.blocks, *self.outs, *self.mlps, self.final_norm):
                hooks.enter_context(module.register_forward_pre_hook(before))
                hooks.enter_context(module.register_forward_hook(after))
            output = self.model(torch.tensor([ids]), output_attentions=True, past_key_values=DynamicCache())
        return output, given, gave

    def sites(self, ids, token, versus):
        """Every site's activation, and the gradient of the logit difference there."""
        given, gave, config = {}, {}, self.model.config

        def keep(module, arguments, output):
            given[module], gave[module] = arguments[0], output[0] if isinstance(output, tuple) else output

        downs = self._all(r"mlp\.(down_proj|dense_4h_to_h|c_proj|fc_out)")
        fused = self._all(r"\.(c_attn|query_key_value)")
        apart = [self._all(rf"\.{kind}_norm") or self._all(rf"\.{kind}_proj") for kind in "qkv"]
        with ExitStack() as hooks:
            for modules in (self.blocks, self.outs, self.out_norms, self.mlps, downs, fused, *apart):
                for module in modules:
                    hooks.enter_context(module.register_forward_hook(keep))
            output = self.model(torch.tensor([ids]), output_attentions=True)
        size, count = given[self.outs[0]].shape[-1] // self.heads, len(ids)
        found = {f"resid {len(self.blocks)}": (gave[self.blocks[-1]], lambda x: x[0])}  # a tensor, and its site's view
        for layer, (block, out, down) in enumerate(zip(self.blocks, self.outs, downs, strict=True)):
            plain = {"resid": given[block], "mlp": gave[self.mlps[layer]], "neurons": given[down]}
            plain["attention"] = output.attentions[layer]
            found |= {f"{kind} {layer}": (tensor, lambda x: x[0]) for kind, tensor in plain.items()}
            found[f"neuron {layer}.5"] = given[down], lambda x: x[0, :, 5]
            found[f"z {layer}"] = given[out], lambda x: x.reshape(count, -1, size)
            for index, kind in enumerate("qkv"):
                if config.model_type == "gpt_neox":
                    site = gave[fused[layer]], lambda x, index=index: x.view(count, -1, 3, size)[:, :, index]
                elif fused:
                    site = gave[fused[layer]], lambda x, index=index: x.view(count, 3, -1, size)[:, index]
                elif config.model_type == "gemma3_text" and kind != "v":
                    site = gave[apart[index][layer]], lambda x: x[0].transpose(0, 1)
                else:
                    site = gave[apart[index][layer]], lambda x: x.reshape(count, -1, size)
                found[f"{kind} {layer}"] = site
        lead = output.logits[0, -1, token] - output.logits[0, -1, versus]
        updates = [gave[module] for module in self.out_norms or self.outs]  # what each layer's attention adds
        slopes = torch.autograd.grad(lead, [*updates, *(tensor for tensor, _ in found.values())])
        values = {name: view(tensor.detach()) for name, (tensor, view) in found.items()}
        gradients = {
            name: view(slope) for (name, (_, view)), slope in zip(found.items(), slopes[len(updates) :], strict=True)
        }
        for layer, out in enumerate(self.outs):
            for head in range(self.heads):
                alone = values[f"z {layer}"] * (torch.arange(self.heads) == head)[:, None]
                written = (out(alone.flatten(1)) - out(0 * alone.flatten(1))).detach()
                if self.out_norms:
                    rows = zip(gave[out][0], written, strict=True)
                    written = torch.stack([_held(self.out_norms[layer], *row) for row in rows]).detach()
                values[f"head {layer}.{head}"], gradients[f"head {layer}.{head}"] = written, slopes[layer][0]
        return values, gradients

    def steering_vector(self, toward, away, layer):
        return torch.sub(*(self.run(ids)[1][self.blocks[layer]][1:].mean(0) for ids in (toward, away)))

    @torch.no_grad()
    def why(self, ids, token, versus):
        output, given, gave = self.run(ids)
        head = self.model.get_output_embeddings()
        attention = torch.stack([layer[0, :, -1] for layer in output.attentions])

        def effect(parts):
            return _held(self.final_norm, given[self.final_norm][-1], parts) @ (
                head.weight[token] - head.weight[versus]
            )

        contributions, context = {"embedding": effect(given[self.blocks[0]][-1])}, 0
        for layer, out in enumerate(self.outs):
            values = output.past_key_values.layers[layer].values[0]
            weighted = attention[layer, :, :, None] * values.repeat_interleave(self.heads // len(values), 0)
            alone = (weighted[:, :, None] * torch.eye(self.heads)[:, None, :, None]).flatten(2)
            written = out(alone) - out(torch.zeros_like(alone))
            reads = effect(_held(self.out_norms[layer], gave[out][-1], written) if self.out_norms else written)
            contributions |= {f"head {layer}.{number}": part for number, part in enumerate(reads.sum(1))}
            contributions[f"mlp {layer}"], context = effect(gave[self.mlps[layer]][-1]), context + reads.sum(0)
        lens = head(self.final_norm(torch.stack([gave[block][-1] for block in self.blocks])))
        return (
            output.logits[0, -1],
            {name: float(part) for name, part in contributions.items()},
            context,
            attention,
            lens,
        )


def _held(norm, true_input, parts):
    """A norm's linear part at its true scale. The weights are read off its output, as Gemma adds one to them."""
    centres = isinstance(norm, torch.nn.LayerNorm)
    weight = norm.weight if centres else norm(torch.full_like(true_input, 1e4))
    x, parts = ((part - part.mean(-1, keepdim=True) if centres else part) for part in (true_input, parts))
    return weight * parts / (x.square().mean() + getattr(norm, "variance_epsilon", getattr(norm, "eps", 0))).sqrt()
