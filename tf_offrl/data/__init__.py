"""Episodes: reading, checking, storing and sampling."""
