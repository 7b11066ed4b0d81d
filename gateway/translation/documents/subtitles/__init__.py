"""SRT and WebVTT. Each finds its `cues`; all that follows is shared.

A cue's text is cut into `passages`, these are joined into `runs` of whole sentences, and
`sharing` deals a run's translation out over the same passages again.
"""
