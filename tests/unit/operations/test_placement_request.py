"""The copy of what Nova asks of Placement, against Nova's own."""

import json
import random

import fixtures
from nova import context
from nova import exception
from nova import objects
from nova.pci import request as pci_request
from nova.scheduler import request_filter
from nova.scheduler import utils as scheduler_utils

from clr_scheduler.cloud import nova_options
from clr_scheduler.cloud import placement_request
from clr_scheduler.cloud import shapes
from clr_scheduler.cloud import state
from tests import base
from tests.unit import nova_objects

UEFI = {'hw_firmware_type': 'uefi', 'hw_machine_type': 'q35'}
#: Extra specs, and image properties.
PARTS = [
    ({'trait:CUSTOM_A': 'required', 'trait:CUSTOM_B': 'forbidden'}, {}),
    ({'resources:VGPU': '1', 'resources:DISK_GB': '0'}, {}),
    ({'resources:CUSTOM_METAL': '1', 'resources:VCPU': '0'}, {}),
    ({'resources1:VGPU': '2', 'trait1:CUSTOM_C': 'required'}, {}),
    ({'resources_x:MEMORY_MB': '64', 'group_policy': 'isolate'}, {}),
    ({'hw:cpu_policy': 'dedicated', 'hw:cpu_thread_policy': 'isolate'}, {}),
    ({'hw:cpu_policy': 'mixed', 'hw:cpu_dedicated_mask': '0-3,^1'}, {}),
    ({'hw:cpu_policy': 'mixed', 'hw:cpu_dedicated_mask': '^0-1'}, {}),
    (
        {'hw:emulator_threads_policy': 'isolate'},
        {'hw_cpu_policy': 'dedicated'},
    ),
    ({}, {'hw_cpu_policy': 'dedicated', 'hw_cpu_thread_policy': 'require'}),
    ({}, {'trait:CUSTOM_D': 'required', 'trait:CUSTOM_E': 'forbidden'}),
    ({'hw:mem_encryption': 'True'}, UEFI),
    ({'hw:pmem': '4GB, 4GB,small'}, {}),
    ({'hw:tpm_version': '2.0'}, {'hw_tpm_model': 'tpm-crb'}),
    ({}, {'hw_tpm_version': '1.2'}),
    ({'os:secure_boot': 'required'}, {'hw_maxphysaddr_mode': 'passthrough'}),
    ({'hw:pci_numa_affinity_policy': 'socket'}, {}),
    ({}, UEFI | {'hw_firmware_stateless': 'true'}),
    ({'accel:device_profile': 'x', 'hw:virtio_packed_ring': 'yes'}, {}),
    ({'hw:ephemeral_encryption': 'true'}, {}),
    ({}, {'hw_sound_model': 'virtio'}),
    ({}, {'hw_disk_bus': 'scsi', 'architecture': 'aarch64'}),
    ({'pci_passthrough:alias': 'gpu:2, nic:1,low:1,up:1'}, {}),
]
ALIASES = [
    {'name': 'low', 'resource_class': 'pgpu', 'traits': 'custom_x'},
    {'name': 'up', 'resource_class': 'PGPU', 'traits': 'CUSTOM_X'},
    {'name': 'gpu', 'vendor_id': '10de', 'product_id': '20b5'},
    {
        'name': 'nic',
        'resource_class': 'fast-nic',
        'traits': 'blue,HW_GPU_API_VULKAN',
    },
]
SWITCHES = 'image_metadata_prefilter', 'query_placement_for_image_type_support'
#: What older releases do not ask for. It is asked only if some host has it.
NEWER = placement_request.NEWER_TRAITS
#: Nova 31 asks only for the inventory that comes with it.
IMPLIED = (
    set()
    if hasattr(objects.fields, 'MemEncryptionModel')
    else {'HW_CPU_X86_AMD_SEV'}
)


def described(groups):
    return sorted(
        (
            granular,
            sorted(amounts.items()),
            sorted(need - IMPLIED),
            sorted(avoid),
        )
        for granular, amounts, need, avoid in groups
    )


class RequestTest(base.TestCase):
    def setUp(self):
        super().setUp()
        self.addCleanup(nova_objects.CONF.reset)
        for name in SWITCHES:
            nova_objects.CONF.set_override(name, True, 'scheduler')
        nova_objects.CONF.set_override(
            'pci_in_placement', True, 'filter_scheduler'
        )
        nova_objects.CONF.set_override(
            'alias', list(map(json.dumps, ALIASES)), 'pci'
        )
        # It would read the services' versions from the cells.
        kept = [
            each
            for each in request_filter.ALL_REQUEST_FILTERS
            if each.__name__ != 'owner_nova_filter'
        ]
        self.useFixture(
            fixtures.MockPatchObject(
                request_filter, 'ALL_REQUEST_FILTERS', kept
            )
        )
        if forget := getattr(pci_request, 'get_alias_from_config', None):
            getattr(forget, 'cache_clear', list)()
            self.addCleanup(getattr(forget, 'cache_clear', list))

    def novas(self, specs, properties):
        spec = nova_objects.spec(
            (6, 512, 3),
            swap=1025,
            availability_zone=None,
            is_bfv=False,
            requested_networks=objects.NetworkRequestList(objects=[]),
            requested_resources=[],
            request_level_params=objects.RequestLevelParams(),
        )
        spec.flavor.name, spec.flavor.extra_specs = 'f', specs
        spec.image = objects.ImageMeta.from_dict(
            {
                'id': nova_objects.new_uuid(),
                'name': 'i',
                'disk_format': 'qcow2',
            }
            | {'properties': properties}
        )
        spec.pci_requests = pci_request.get_pci_requests_from_flavor(
            spec.flavor
        )
        spec.generate_request_groups_from_pci_requests()
        request_filter.process_reqspec(context.get_admin_context(), spec)
        return scheduler_utils.ResourceRequest.from_request_spec(spec)

    def ours(self, specs, properties):
        flavor = {'vcpus': 6, 'ram': 512, 'disk': 3, 'swap': 1025}
        server = {
            'flavor': flavor | {'extra_specs': specs},
            'image': {'id': 'i', 'properties': properties},
        }
        listed = shapes._properties(properties | {'disk_format': 'qcow2'})
        shape = shapes.of_server(server, {'i': state.Image('i', 'i', listed)})
        return placement_request.of(
            shape, nova_options.read(nova_objects.CONF)
        )

    def test_it_is_what_nova_asks_for(self):
        rng, compared = random.Random(0), 0
        cases = [[each] for each in PARTS]
        cases += [rng.sample(PARTS, 3) for _ in range(150)]
        for parts in cases:
            specs, properties = (
                {k: v for part in parts for k, v in part[side].items()}
                for side in (0, 1)
            )
            # The API lets no flavor ask for CPUs in both ways.
            if 'resources:VCPU' in specs and 'cpu_policy' in str(parts):
                continue
            try:
                theirs = self.novas(specs, properties)
            except (
                exception.Invalid,
                exception.Forbidden,
                exception.FlavorImageConflict,
            ):
                self.assertGreater(len(parts), 1)
                continue
            ours, compared = self.ours(specs, properties), compared + 1
            self.assertEqual(
                described(
                    (
                        bool(suffix),
                        g.resources,
                        g.required_traits,
                        g.forbidden_traits,
                    )
                    for suffix, g in theirs._rg_by_id.items()
                ),
                described(
                    (bool(suffix), g.resources, g.required, g.forbidden)
                    for suffix, g in ours.groups.items()
                ),
                parts,
            )
            extra = ours.root.required - theirs._root_required
            self.assertEqual(
                (theirs._root_required, theirs._root_forbidden),
                (
                    ours.root.required
                    - {t for t in extra if t.startswith(NEWER)},
                    ours.root.forbidden,
                ),
                parts,
            )
            self.assertEqual(theirs.group_policy == 'isolate', ours.isolate)
        self.assertGreater(compared, 130)
