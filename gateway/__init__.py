"""The server: HTTP, prompts and the engine. It imports no tensor library."""
