"""Forking-paths analysis: the probability, after each token of a text, that sampling on reaches a given outcome.

`docs/whole-texts.md` explains it.
"""
