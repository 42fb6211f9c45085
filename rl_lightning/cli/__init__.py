"""The command line: flags from constructor signatures, run folders, and the commands."""
