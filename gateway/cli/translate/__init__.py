"""`stateroom translate`: which files go in, where they come out, and the run between."""
