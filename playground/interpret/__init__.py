"""What happens inside the network: activations, gradients and attribution."""
