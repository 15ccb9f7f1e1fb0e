"""Interpretability: activations, gradients, logit attribution, activation patching and circuits."""
