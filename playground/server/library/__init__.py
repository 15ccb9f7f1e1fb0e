"""The library: a private server's on-disk copy of the stories, texts and chats that the web page saves.

`docs/storage.md` describes it.
"""
