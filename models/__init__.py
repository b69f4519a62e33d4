"""The shipped models, which are also the tutorial."""
