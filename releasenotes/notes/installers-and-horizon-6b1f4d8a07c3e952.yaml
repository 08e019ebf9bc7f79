---
features:
  - |
    ``etc/glance/metadefs`` has metadata definitions, with which Horizon offers
    the ``clr:`` keys of flavors and host aggregates.
  - |
    The DevStack plugin puts ``clr`` on the PATH with its extras, loads those
    definitions, and has the settings ``CLR_MODE`` and ``CLR_LABEL_MODE``.
  - |
    ``clr doctor`` reports a part that is in shadow, what would stop it from
    enforcing, a cloud with no empty host for tenants that may not spill, any
    filter that ``available_filters`` does not give, and a policy that lies in
    Nova's virtual environment.
  - |
    The manual has a runbook for a cloud that is already running, and recipes
    for the Juju charm and Red Hat's nova-operator.
upgrade:
  - |
    With OpenStack-Ansible, move the policy out of ``/etc/nova``, where an
    upgrade loses it. With Kolla-Ansible, mount the policy's folder into the
    scheduler's container. ``docs/operator/installers.md`` has both recipes.
