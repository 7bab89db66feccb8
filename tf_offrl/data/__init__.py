"""Episodes on the host: reading, checking and summarising them."""
