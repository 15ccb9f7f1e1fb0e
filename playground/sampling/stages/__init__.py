"""The built-in stages of the sampler chain."""
