"""The vocabulary of ops that models are written in, and the parts that all devices share."""
