"""`stateroom run`"""
