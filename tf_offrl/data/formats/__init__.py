"""One reader for each dataset format, and the Minari writer."""
