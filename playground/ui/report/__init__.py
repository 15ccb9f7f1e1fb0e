"""Reports: results as one HTML file that works offline. `docs/reports.md` has the format."""
