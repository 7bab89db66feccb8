"""From a log to a judged, exported policy."""
