"""The sampler's kernel. It has a folder of its own, so that an edit to it does not recompile the network's."""
