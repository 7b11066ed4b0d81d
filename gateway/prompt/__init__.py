"""Messages or text in, token ids out."""
