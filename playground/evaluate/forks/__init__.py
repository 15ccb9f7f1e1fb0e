"""Where was it decided? An outcome's probability after each token of a text. `docs/whole-texts.md` explains it."""
