"""Replies as the page shows them: parsed and highlighted here, and never written as HTML."""
