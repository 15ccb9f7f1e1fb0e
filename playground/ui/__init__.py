"""The page. The browser owns the text and the settings; the server's handlers keep no state."""
