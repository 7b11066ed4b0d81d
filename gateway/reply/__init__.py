"""What a reply may say, as a grammar, and what it did say, as events."""
