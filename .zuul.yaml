- job:
    name: clr-scheduler-lint
    parent: openstack-tox-linters
    description: Check style and the rules on imports.
    vars:
      tox_envlist: lint

- job:
    name: clr-scheduler-unit
    parent: openstack-tox-py311
    description: Run all unit tests on Python 3.11.
    vars:
      tox_envlist: unit

- job:
    name: clr-scheduler-devstack
    parent: devstack
    description: Run the harness on a DevStack of one node.
    run: playbooks/harness.yaml
    vars:
      devstack_plugins:
        clr-scheduler: https://{{ zuul.project.canonical_name }}
      devstack_source_dirs:
        - src/opendev.org/openstack
        - "{{ zuul.project.src_dir | dirname }}"
      devstack_localrc:
        CLR_OPEN_HOSTS: 2
        CLR_HOSTS_PER_PROJECT: 1
      clr_control: --control devstack/control

- job:
    name: clr-scheduler-devstack-two-node
    parent: clr-scheduler-devstack
    description: Run the harness on a controller and a second compute node.
    nodeset: openstack-two-node-noble
    vars:
      # The control script has not been tried across nodes.
      clr_control: ""

- project:
    check:
      jobs:
        - clr-scheduler-lint
        - clr-scheduler-unit
        - openstack-tox-py312
        - clr-scheduler-devstack
        - clr-scheduler-devstack-two-node
