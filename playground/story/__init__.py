"""Stories longer than any context: what is kept of them, what the model is shown, and their files."""

from playground.story.story import Entry, Story

__all__ = ["Entry", "Story"]
