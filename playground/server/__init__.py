"""The HTTP server: the web page and the compatible APIs on one port, with access control, limits and a model pool."""
