"""Measurements over whole texts: scores and studies."""
