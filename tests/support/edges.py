"""A circuit's run on a transformers model, edge by edge and with none of our code."""

import torch

from tests.support.hooked import Hooked


@torch.no_grad()
def lead_in_circuit(model, clean, contrast, edges, token, versus):
    """The logit difference when only these edges carry the prompt. Each head's query, key and value run apart."""
    hooked, kept = Hooked(model), {edge[:2] for edge in edges}
    is_parallel = model.config.model_type == "gptj" or getattr(model.config, "use_parallel_residual", False)
    fused = hooked._all(r"\.(c_attn|query_key_value)")
    apart = [hooked._all(rf"\.{kind}_proj") for kind in "qkv"]
    norms = hooked._all(r"\d\.(ln_1|input_layernorm)")
    mlp_norms = hooked._all(r"\d\.(ln_2|post_attention_layernorm)") or norms
    embedding, given, gave = hooked.run(clean)[1][hooked.blocks[0]], *hooked.run(contrast)[1:]

    def head_output(layer, z, head):
        alone = z.unflatten(-1, (hooked.heads, -1)) * (torch.arange(hooked.heads) == head)[:, None]
        return hooked.outs[layer](alone.flatten(1)) - hooked.outs[layer](0 * z)

    def stream(base, target):
        return base + sum(change for source, change in changes.items() if (source, target) in kept)

    def mixed(layer, inputs):
        """The layer's heads' outputs if its queries, keys and values are projected from these three streams."""

        def project(module, _, output):
            if not fused:
                return module.forward(norms[layer](inputs[[own[layer] for own in apart].index(module)]))[None]
            shape = (hooked.heads, 3, -1) if model.config.model_type == "gpt_neox" else (1, 3, -1)
            parts = [module.forward(norms[layer](x)).unflatten(-1, shape)[:, :, at] for at, x in enumerate(inputs)]
            return torch.stack(parts, 2).view(output.shape)

        hooks = [own[layer].register_forward_hook(project) for own in ([fused] if fused else apart)]
        z = hooked.run(contrast)[1][hooked.outs[layer]]
        for hook in hooks:
            hook.remove()
        return z

    changes = {"embedding": embedding - given[hooked.blocks[0]]}
    for layer, block in enumerate(hooked.blocks):
        heads = {}
        for head in range(hooked.heads):
            targets = [f"head {layer}.{head} {kind}" for kind in "qkv"]
            if any(target in targets for _, target in kept):
                z = mixed(layer, [stream(given[block], target) for target in targets])
                heads[f"head {layer}.{head}"] = head_output(layer, z - given[hooked.outs[layer]], head)
        changes |= heads
        before = given[block] if is_parallel else given[block] + gave[hooked.outs[layer]]
        output = hooked.mlps[layer](mlp_norms[layer](stream(before, f"mlp {layer}"))[None])[0]
        changes[f"mlp {layer}"] = output - gave[hooked.mlps[layer]]
    logits = model.get_output_embeddings()(hooked.final_norm(stream(given[hooked.final_norm], "logits")))[-1]
    return float(logits[token] - logits[versus])
