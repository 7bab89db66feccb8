"""What every other package uses. Importing it does not import TensorFlow."""
