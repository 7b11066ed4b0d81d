"""From a picture in a request to its pixels. Nothing here fetches a URL or reads a path."""
