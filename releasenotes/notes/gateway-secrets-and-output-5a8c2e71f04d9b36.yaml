---
features:
  - |
    ``clr borrow log`` gives a guest's console output, and ``submit --wait``
    ends when the guest powers off. ``submit`` takes ``--ssh-key``, ``look``
    lists the sizes on offer, and ``list --all`` shows ended tasks. A peer with
    ``show_address: true`` is told its instances' addresses.
security:
  - |
    A gateway's vectors let a peer solve for single hosts, and see each launch.
    They are now blurred, and what is shown as free changes at most once in
    ``usage_seconds``. It is the gateway of the cloud itself that does this.
  - |
    Hosts in ``omit_hosts`` and ``omit_aggregates`` took the peer's tasks. They
    now take none. ``clr gateway check`` lists instances that are still there.
  - |
    A cloud whose hosts have labels is no longer lent while its scheduler does
    not enforce them.
upgrade:
  - |
    Tasks have the new states ``stopped``, ``unknown``, ``finished`` and
    ``failed``, which an older ``clr borrow`` or parent gateway can't read.
    Upgrade borrowers first, and the gateway of the cloud itself last.
  - |
    A gateway now deletes an instance whose guest has powered off or that has
    gone into ``ERROR``. To prevent that, add ``--keep`` to ``clr borrow
    submit``. Tasks that were running before the upgrade are kept.
  - |
    A gateway's admin entry must be able to launch an instance in its own
    project if hosts have labels, and to write traits and flavors if hosts are
    omitted. Run ``clr gateway check`` after upgrading.
  - |
    ``min_hosts`` now holds for each zone, and for each set of hosts that are
    omitted for the same peers. So peers may be shown fewer hosts.
  - |
    A gateway's database goes to format 2 when it is first opened, with all its
    tasks. An older release can't open it then.
