"""A hub id, folder or file in; config, tokenizer and named tensors out."""
