"""KoboldAI-style stories: long texts with memory, world info and an author's note, their prompts and their files."""

from playground.story.story import Entry, Story

__all__ = ["Entry", "Story"]
