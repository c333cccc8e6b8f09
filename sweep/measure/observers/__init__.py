"""What is watched while a case is timed."""
