"""Draw results as static HTML, for notebook viewers that run no scripts. `ui/report` has the interactive views."""
