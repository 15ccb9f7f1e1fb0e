"""The forward pass on a GPU: fused attention, CUDA graphs, and the copy of logits to the host."""
