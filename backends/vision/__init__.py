"""Vision towers: from a picture to the rows that a decoder is fed."""
