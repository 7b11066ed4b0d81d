"""Guesses at a reply's next tokens, so that one pass over the weights can confirm several.

A guess counts only if it is the very token that is sampled, so drafts change the speed of
a reply and nothing else.
"""
