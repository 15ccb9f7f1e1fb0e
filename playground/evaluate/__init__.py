"""Evaluation over whole texts: scoring, multiple-choice questions, batch completions and comparisons of settings."""
