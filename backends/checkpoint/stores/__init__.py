"""The models that Ollama and LM Studio hold. Their folders are only ever read."""
