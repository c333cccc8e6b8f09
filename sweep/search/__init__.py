"""Which setting to try next: numbers in, numbers out."""
