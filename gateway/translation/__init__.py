"""Documents in, one prompt for each sentence out, and the translated document back."""
