---
features:
  - |
    ``clr share`` keeps tables on its workers: see ``put``, ``append``,
    ``get``, ``list``, ``delete``, ``refresh`` and ``run --stored``. A sum,
    mean, variance or covariance of one costs the tenant the same for any
    number of rows. ``clr share local`` runs workers to try this on.
  - |
    ``clr share deploy`` takes ``--os-cloud`` several times, to spread the
    workers over projects or clouds.
upgrade:
  - |
    Workers of ``clr share`` from an earlier release are refused, as they cannot
    check their answers. They hold no data, so run ``clr share down`` and
    ``clr share deploy`` again. ``down`` reads the old folder. Where you run
    ``clr share worker`` yourself, upgrade and restart it. It now writes a file
    beside its key, or at ``--store``.
security:
  - |
    A ``clr share`` worker that changes its share or its answer is noticed.
  - |
    ``clr share get`` spells out terminal escapes in a column's name, where its
    output is a terminal, and keeps a name from being a spreadsheet's formula.
fixes:
  - |
    ``clr share put --column 2`` stores the column under its name in the header.
    A table that was put with numbers for names takes only files with no header,
    or with those numbers in it. To name its columns, put it again.
  - |
    A ``clr share`` worker keeps the disk space that it needs to delete a table.
  - |
    ``clr share`` refuses a column that rounding would ruin, even beside a
    column of larger values. It used to give such a column a variance of 0.
  - |
    ``clr share run`` gives several columns as a matrix to a function of one
    argument, and a function may return public values such as ``len(x)``.
  - |
    A ``clr share`` worker that is out of file descriptors no longer spins.
  - |
    An error in a user's own file is reported with its line, and a module that
    is missing there is no longer blamed on an extra of clr-scheduler.
