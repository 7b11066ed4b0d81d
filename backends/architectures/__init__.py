"""Model families, each written once against `ops`."""
