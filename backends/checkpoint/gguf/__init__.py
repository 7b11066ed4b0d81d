"""GGUF files, and what llama.cpp keeps in them."""
