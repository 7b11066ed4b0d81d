"""Jobs in, text out: generators, their scheduler, and the thread that runs them."""
