"""The server's side of jobs that run in other processes: ZeroGPU workers and Ray replicas."""
