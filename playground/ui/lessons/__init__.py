"""Lessons: Markdown files whose fenced `step` blocks each set the page up. `docs/lessons.md` has the format."""

from playground.ui.lessons.files import course, read_lessons
from playground.ui.lessons.parser import parse_lesson
from playground.ui.lessons.records import Lesson, Scene, Step

__all__ = ["Lesson", "Scene", "Step", "course", "parse_lesson", "read_lessons"]
