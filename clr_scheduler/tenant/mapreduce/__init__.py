"""MapReduce on untrusted workers in several clouds."""
