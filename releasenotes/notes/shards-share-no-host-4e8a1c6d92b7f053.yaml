features:
  - |
    ``draw = sharded`` puts tenants into shards that share no host. Until a
    spill, one account meets a given victim with a chance of at most 1 in 16,
    however large the victim is and whatever the attacker launches.
  - |
    New tenants are on probation for ``probation_days``, and share hosts only
    with each other. ``tenant = domain`` makes a Keystone domain one tenant,
    ``spill = refuse`` keeps shards apart at any cost, and ``dedicated: true``
    in the policy gives a project hosts of its own.
  - |
    ``clr explain`` gives each host's step, and tells of spills and probation.
    ``clr audit`` lists mixed hosts, and dedicated projects that share one.
    ``clr doctor`` checks each pool. ``clr simulate`` has attackers that adapt.
    The harness has the scenarios ``shards``, ``new-worker`` and ``sub-project``.
upgrade:
  - |
    ``clr explain`` needs the key to give chances: a live cloud, or ``secret``
    in ``nova.conf``. Give the harness ``--secret`` if that option is set.
  - |
    More hosts will run under ``draw = sharded``: about a third more on a
    lightly loaded cloud. To run fewer, lower ``open_hosts`` or set
    ``probation_days = 0``. ``clr plan --hosts N`` recommends a value, which a
    cloud of under a hundred hosts needs, and ``clr simulate`` shows the cost.
    ``open_hosts`` below twice ``hosts_per_project`` now gives no protection.
  - |
    No instance is moved. Hosts that hold several shards count as mixed, so new
    instances go to empty hosts first, and are logged as spills if there is none.
  - |
    Without ``secret``, the scheduler makes an empty aggregate named
    ``clr-scheduler-key``, whose UUID is the key. Do not delete it.
  - |
    A tenant that is alone on twelve hosts, each under half full, is refused a
    further empty host. ``trusted: true`` in the policy lifts that.
  - |
    ``hosts_per_project`` defaults to 2. If your ``nova.conf`` says 3, you get 10
    shards and not 16.
  - |
    Under ``sharded``, ``clr plan`` gives the bound of the shards for every kind
    of co-location. ``--hosts`` alone recommends ``open_hosts``, and ``--risk`` no
    longer searches ``hosts_per_project``. In its JSON, ``nova_conf`` is also
    there with status 1, and ``hosts_needed`` is for each pool.
  - |
    The policy file is read without ``SecurityLabelFilter`` too. If one is left
    there that the scheduler may not read, remove it.
