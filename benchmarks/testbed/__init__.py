"""Logs whose policies' true values are known, to test the ways of judging without a simulator."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
