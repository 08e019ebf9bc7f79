features:
  - |
    ``clr doctor`` finds classes and scheduler options that Nova can't load,
    weighers that will have no effect, host labels that no project may use, a
    policy that only root may read, and a running scheduler that does not go by
    the files.
fixes:
  - |
    ``clr doctor`` no longer reports a small pool that only one tenant can use,
    and shows its findings even if one of its checks fails.
