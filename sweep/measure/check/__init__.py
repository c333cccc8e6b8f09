"""Checks that a case's run writes the right output and changes nothing else."""
