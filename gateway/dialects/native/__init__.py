"""Stateroom's own routes: /translate, and those of the tokenizer."""
