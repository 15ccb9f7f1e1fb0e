"""Results as plain HTML, for a notebook's viewers that run no script. `ui/report` has the full views."""
