"""Patching effects and circuits as HTML."""

from playground.interpret.circuits import Circuit
from playground.interpret.patching import Effects
from playground.ui.drawing.markup import figure, heading, note, table
from playground.ui.drawing.why import largest_components

_LISTED_EDGES = 15


def draw_effects(effects: Effects) -> str:
    """HTML for activation patching results: the two logit differences, and a table of the largest effects."""
    return figure(
        heading(f"The lead is {effects.clean:.2f} after the prompts, and {effects.contrast:.2f} after the contrasts."),
        largest_components(effects.effects, "Share of the gap"),
        note("Each figure is what patching that part alone restores."),
        *map(note, effects.notices),
    )


def draw_circuit(circuit: Circuit) -> str:
    """HTML for a circuit: its faithfulness and its largest edges."""
    rows = ((source, target, f"{score:+.3f}") for source, target, score in circuit.edges[:_LISTED_EDGES])
    size = f"{len(circuit.edges):,} of {circuit.possible_edges:,} edges"
    return figure(
        heading(f"{size} restore {circuit.faithfulness:.0%} of the gap, measured on the pairs that chose them."),
        table(["From", "To", "Estimated share"], rows),
        *map(note, circuit.notices),
    )
