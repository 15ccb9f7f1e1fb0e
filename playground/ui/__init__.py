"""The web page's user interface. The browser owns the text and the settings; the server's handlers keep no state."""
