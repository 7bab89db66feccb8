"""Our losses and gradients beside those of d3rlpy and DI-engine, on the same numbers."""
