"""`stateroom check`"""
