"""OpenAI's API: chat, completions, Responses, embeddings and the model list."""
