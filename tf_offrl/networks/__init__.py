"""The Keras layers that several agents share."""
