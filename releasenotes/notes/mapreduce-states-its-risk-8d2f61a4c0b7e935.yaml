---
features:
  - |
    ``clr mapreduce run`` verifies a job wholly if that takes under a minute.
    Otherwise it reports the chance that colluders spoilt the result, and
    ``--risk`` lowers it. A job may import the files beside it.
fixes:
  - |
    MapReduce works with S3, FTP, SFTP and archives, and with tasks that
    outlast RabbitMQ's ``consumer_timeout``. Values reach ``reduce`` as ``map``
    gave them. Workers are not blamed for a job that is not repeatable, or for
    waiting for a local core.
upgrade:
  - |
    Upgrade MapReduce's workers together with the master.
  - |
    A tuple or a NumPy array no longer reaches ``reduce`` or ``drive`` as a
    list, nor a dict with its keys sorted and made text. Convert it in the job
    if you relied on that. A named tuple, or another subclass that would lose
    its type, is refused: give a plain tuple or dict. A ``map`` that returns a
    dict is refused too, since only its keys were read: return its ``items()``.
  - |
    A password in the ``storage`` URL of ``fleet.yaml`` is refused, since every
    worker is sent that URL. Put it in each machine's fsspec configuration.
