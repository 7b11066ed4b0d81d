"""The KV cache: kinds of layer, a pool of counted pages, and a request's lease on some of them."""
