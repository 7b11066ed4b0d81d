"""Small models, servers and runners that the tests share."""
