"""The HTTP edge. A dialect maps its wire format to jobs and back, and does no more."""
