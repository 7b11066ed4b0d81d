"""Reranking, in the shape that Jina, Cohere, vLLM and llama-server share."""
