---
features:
  - |
    Traces, ``clr share`` and the built-in MapReduce jobs read tables in one
    way, with ``--column``, ``--delimiter``, ``--decimal``, ``--header`` and
    ``--totals``. See ``docs/tables.md``.
fixes:
  - |
    Totals and subtotals are told by their arithmetic, and no longer count as
    data. Quoted thousands, a row index and a header of numbers no longer
    change a MapReduce job's result. A trace with three decimals is read.
upgrade:
  - |
    A file with a row that is the sum of others, under a label that does not
    say so, is now refused, and so is one with a "Total" that does not add up.
    Give ``--totals keep`` or ``--totals drop``.
  - |
    A file whose first row is ``1,2`` or the like may need ``--header`` or
    ``--no-header``, and one with ``1.234`` beside ``987`` may need
    ``--decimal``. If only a file's last row lacks cells, end it with a line
    break, or it is refused as cut off.
