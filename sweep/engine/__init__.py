"""One run: ask a source for jobs, give them to an executor, store the rows and tell the source."""
