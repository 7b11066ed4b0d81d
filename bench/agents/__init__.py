"""Agents at work, for `bench.clients`: each runs a tool, and goes on to a second turn."""
