"""Tensor parallelism: one model spread over several devices, with a process for each."""
