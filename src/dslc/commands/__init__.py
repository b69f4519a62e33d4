"""One module a command. Each imports its heavy parts on use, so that `--help` is quick."""
