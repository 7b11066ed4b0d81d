"""The prefix cache on disk, from which prompts resume after an eviction or a restart."""
