"""From each format to tables of named columns, and the Minari writer."""
