"""`stateroom chat`"""
