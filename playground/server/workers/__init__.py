"""Runs in other processes: ZeroGPU's workers and Ray's replicas."""
