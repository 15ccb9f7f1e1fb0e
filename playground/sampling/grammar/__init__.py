"""Constrained decoding: which tokens a JSON schema, a regular expression or a GBNF or Lark grammar allows."""

GRAMMARS = ("json_schema", "regex", "grammar")  # the knob for each language that `sources` compiles
