"""The built-in logits processors (stages) and their parameters.

Every module here is imported, and registers its own.
"""

from importlib import import_module
from pkgutil import iter_modules

# The chain and the panel follow the order of registration. Other modules come after these.
_FIRST = ("penalties", "temperature", "truncation", "constraints", "run", "bans", "mirostat", "contrastive")

for _name in (*_FIRST, *(module.name for module in iter_modules(__path__))):
    import_module(f"{__name__}.{_name}")
