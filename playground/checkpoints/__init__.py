"""Model loading: Hub downloads, checkpoint formats, architecture families, LoRA adapters and export."""
