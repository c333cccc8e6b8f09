"""This package parses the subcommands' arguments, prints their output and sets the exit status."""
