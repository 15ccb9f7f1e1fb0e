"""KoboldAI's Lua userscripts, as hooks. `docs/userscripts.md` describes what they can do."""

from playground.hooks.lua.sandbox import UserscriptError
from playground.hooks.lua.script import Userscript
from playground.hooks.lua.session import Session, close_scripts, script_notices, session_of, start_scripts

__all__ = [
    "Session",
    "Userscript",
    "UserscriptError",
    "close_scripts",
    "script_notices",
    "session_of",
    "start_scripts",
]
