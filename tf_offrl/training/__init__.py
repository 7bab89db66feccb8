"""The compiled loop, its phases and its devices."""
