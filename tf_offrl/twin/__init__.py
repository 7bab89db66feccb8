"""A learned copy of the plant, in which logged episodes are replayed under other policies."""
