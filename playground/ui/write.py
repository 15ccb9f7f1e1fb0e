"""The Write tab."""

import json

import gradio as gr

from playground.ui.view import View

EXAMPLES = {
    "Fairy tale": "Once upon a time,",
    "Encyclopedia": "The octopus is a soft-bodied animal that",
    "Dialogue": '"You can\'t park that here," said the guard.\n\n"',
    "Recipe": "Grandmother's apple cake\n\nIngredients:\n",
    "Python": 'def is_prime(n):\n    """Return True if n is a prime number."""\n',
}
_ACTIONS = ("Generate", "Stop", "Continue", "Retry", "Edit", "Undo")


def build_write_tab() -> None:
    prompt = gr.Textbox(
        EXAMPLES["Fairy tale"],
        label="Prompt",
        placeholder="Start a text; the model goes on from its last word.",
        lines=3,
        max_lines=12,
        interactive=True,
        elem_id="prompt",
    )
    with gr.Row(elem_classes="chips"):
        for title, text in EXAMPLES.items():
            example = gr.Button(title, size="sm", scale=0, min_width=0)
            example.click(None, None, prompt, js=f"() => {json.dumps(text)}", api_visibility="private")
    with gr.Row(elem_classes="actions"):
        buttons = {
            action: gr.Button(
                action,
                variant="primary" if action == "Generate" else "secondary",
                size="md",
                min_width=88,
                interactive=action == "Generate",
            )
            for action in _ACTIONS
        }
    view = View("write")
    view.control({"prompt": prompt}, buttons)
    for action, button in buttons.items():
        view.on(action, button.click)
    view.on("Generate", prompt.submit)
