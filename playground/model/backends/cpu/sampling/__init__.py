"""The CPU kernel that finds top tokens and top-p nuclei. Its own folder spares the network's kernels a recompile."""
