"""The library on disk: a private server's copy of what the page stores. `docs/storage.md` describes it."""
