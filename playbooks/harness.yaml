- hosts: all
  strategy: linear
  roles:
    - orchestrate-devstack
    # DevStack shares a key only for the user stack. libvirtd logs in to the
    # destination of a live migration from root's account.
    - role: copy-build-sshkey
      copy_sshkey_target_user: root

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
