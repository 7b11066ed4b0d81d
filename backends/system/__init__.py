"""The machine: its hardware, its cores and memory, and our cache on its disk."""
