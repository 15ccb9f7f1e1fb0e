"""The plans that follow from what a sample's Lua userscripts do."""

from playground.engine.plan import Plan
from playground.errors import PlaygroundError
from playground.hooks.lua import Session, session_of


def own_session(plan: Plan, index: int) -> tuple[Plan, Session | None]:
    """A sample's plan and Lua session. Samples interleave, so each gets a session of its own; beams share one."""
    session, settings = session_of(plan.request), plan.settings
    if session is None:
        return plan, None
    if session.sandbox is None:  # it was sent from another process
        session.start(plan.tokenizer, is_replay=True)
    if max(settings.n, settings.best_of) == 1 or settings.num_beams > 1:
        return plan, session
    own = Session(session.opening, index, session.sandbox)
    own.start(plan.tokenizer, is_replay=True)
    return plan.with_request(own.applied_to(plan.request)), own


def next_plan(plan: Plan, session: Session) -> Plan:
    """The plan for the next token, with whatever a Lua userscript's `genmod` has changed."""
    return plan.with_request(session.applied_to(plan.request)) if session.has_changed else plan


def restarted_plan(plan: Plan, session: Session, output: str) -> Plan | None:
    """The plan for another generation, if a Lua userscript's `outmod` asked for one."""
    if not session.restarted_by:
        return None
    if plan.settings.num_beams > 1:
        raise PlaygroundError(f"{session.restarted_by} restarts the run, which beams cannot; set num_beams to 1.")
    request = session.restart(output, plan.request)
    return plan.with_request(request) if request else None
