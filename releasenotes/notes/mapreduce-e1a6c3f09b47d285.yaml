---
features:
  - |
    ``clr mapreduce`` runs jobs on untrusted workers in two or more clouds, and
    catches those that cheat. It needs the ``mapreduce`` extra.
