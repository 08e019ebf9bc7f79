- hosts: all
  strategy: linear
  roles:
    - orchestrate-devstack

- hosts: controller
  # The harness edits the scheduler's policy.
  become: true
  roles:
    - ensure-tox
    - role: tox
      tox_envlist: harness
      tox_install_siblings: false
      tox_extra_args: >-
        -- --os-cloud devstack-admin --open-hosts 2 --hosts-per-project 1
        --policy-file /etc/nova/clr-policy.yaml {{ clr_control }}
