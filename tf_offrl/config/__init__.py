"""Settings as gin files and as stored JSON. Only this package imports gin."""
