"""What a dialect is given and must provide, and the fields on which several agree."""
