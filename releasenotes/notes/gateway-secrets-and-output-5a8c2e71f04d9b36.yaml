---
features:
  - |
    ``clr borrow log`` gives a guest's console output, and ``submit --wait``
    ends when the guest powers off. The instance is then deleted, as it is with
    ``--job``. ``submit`` takes ``--ssh-key``, ``look`` lists the sizes on
    offer, and ``list --all`` shows ended tasks. A peer with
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
    Tasks have the new states ``stopped``, ``error``, ``unknown`` and
    ``finished``, which an older ``clr borrow`` or parent gateway can't read.
    An instance that is off or in error is still kept, but is not ``running``.
    Upgrade borrowers first, and the gateway of the cloud itself last.
  - |
    A gateway's admin entry must be able to launch an instance in its own
    project if hosts have labels, and to write traits and flavors if hosts are
    omitted. ``clr gateway check`` and ``clr advertise --peer`` do so too. Run
    the first after upgrading.
  - |
    ``min_hosts`` now holds for each zone, and for each set of hosts that are
    omitted for the same peers. So peers may be shown fewer hosts.
  - |
    A gateway's database goes to format 2 when it is first opened, with all its
    tasks. An older release can't open it then.
