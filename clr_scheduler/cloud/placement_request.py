"""Work out what Nova would ask of Placement, on a machine without Nova.

This follows ``ResourceRequest`` and the request filters. A test compares them.
"""

import collections
from collections.abc import Container
from collections.abc import Iterator
import dataclasses
import re

import os_traits

from clr_scheduler.cloud import nova_options
from clr_scheduler.cloud import state

PCI_ALIAS, DEVICE_PROFILE = 'pci_passthrough:alias', 'accel:device_profile'

_GROUP_KEY = re.compile(r'(resources|trait)([a-zA-Z0-9_-]{1,64})?:(.*)')
_TRUE = '1', 't', 'true', 'on', 'y', 'yes'
#: For a setting of the flavor or the image, the trait that each value needs.
_TRAITS = {
    'os:secure_boot': {'required': 'COMPUTE_SECURITY_UEFI_SECURE_BOOT'},
    'hw:pci_numa_affinity_policy': {
        'socket': 'COMPUTE_SOCKET_PCI_NUMA_AFFINITY'
    },
    'hw:maxphysaddr_mode': {
        'passthrough': 'COMPUTE_ADDRESS_SPACE_PASSTHROUGH',
        'emulate': 'COMPUTE_ADDRESS_SPACE_EMULATED',
    },
    'hw:cpu_thread_policy': {'require': 'HW_CPU_HYPERTHREADING'},
}
_ENCRYPTION = {
    'amd-sev': 'HW_CPU_X86_AMD_SEV',
    'amd-sev-es': 'HW_CPU_X86_AMD_SEV_ES',
    'amd-sev-snp': 'HW_CPU_X86_AMD_SEV_SNP',
    'intel-tdx': 'HW_CPU_X86_INTEL_TDX',
}
#: The prefix of the trait that ``image_metadata_prefilter`` makes of each.
_DEVICE_MODELS = {
    'hw_cdrom_bus': 'COMPUTE_STORAGE_BUS',
    'hw_disk_bus': 'COMPUTE_STORAGE_BUS',
    'hw_video_model': 'COMPUTE_GRAPHICS_MODEL',
    'hw_vif_model': 'COMPUTE_NET_VIF_MODEL',
    'hw_architecture': 'HW_ARCH',
    'hw_emulation_architecture': 'COMPUTE_ARCH',
    'hw_viommu_model': 'COMPUTE_VIOMMU',
}
_DEVICE_CLASSES = 'FPGA', 'PCI_DEVICE', 'PGPU', 'SRIOV_NET_VF', 'VGPU'
#: More than a guest's PCI bus holds. It bounds the search for providers.
_MOST_DEVICES = 256
_SECRET_SECURITY = 'COMPUTE_SECURITY_TPM_SECRET_SECURITY_'
#: Nova 31 neither reports nor asks for the traits that start so.
NEWER_TRAITS = _SECRET_SECURITY, 'COMPUTE_SOUND_MODEL_'


@dataclasses.dataclass
class Group:
    """A request group."""

    resources: dict[str, int] = dataclasses.field(default_factory=dict)
    required: set[str] = dataclasses.field(default_factory=set)
    forbidden: set[str] = dataclasses.field(default_factory=set)


@dataclasses.dataclass(frozen=True)
class Request:
    """A query for allocation candidates."""

    #: By suffix. One provider must meet a group that has a suffix.
    groups: dict[str, Group]
    #: The traits that the compute node itself must have, or lack.
    root: Group
    #: No two groups with a suffix may use one provider.
    isolate: bool
    #: Why Placement would turn down the query itself.
    fault: str | None

    @property
    def resources(self) -> dict[str, int]:
        """The sum over its groups."""
        total = collections.Counter[str]()
        for group in self.groups.values():
            total.update(group.resources)
        return dict(total)


class Settings:
    """A flavor's extra specs, with its image's properties behind them."""

    def __init__(self, shape: state.Shape) -> None:
        self.specs, self.image = dict(shape.specs), dict(shape.image)

    def __getitem__(self, key: str) -> str:
        """Return the value for an extra spec's key, or else ''."""
        return self.specs.get(key) or self.image.get(key.replace(':', '_'), '')

    def is_on(self, key: str) -> bool:
        """Return whether a switch is on."""
        return self[key].strip().lower() in _TRUE

    @property
    def pci_devices(self) -> list[tuple[str, int]]:
        """The PCI aliases that it names, and how many of each it needs."""
        pairs = (
            each.partition(':')
            for each in self.specs.get(PCI_ALIAS, '').split(',')
        )
        return [
            (name.strip(), int(count) if count.strip().isdecimal() else 1)
            for name, _, count in pairs
            if name.strip()
        ]


def of(
    shape: state.Shape, options: nova_options.Options, pins: bool = True
) -> Request:
    """Return what Nova asks of Placement for a shape.

    :param pins: False gives its second query, for hosts that report no PCPU.
    """
    settings = Settings(shape)
    groups: dict[str, Group] = collections.defaultdict(Group)
    for key, value in shape.specs:
        if match := _GROUP_KEY.fullmatch(key):
            group, name = groups[match[2] or ''], match[3]
            if match[1] == 'resources':
                if value.isdecimal():
                    group.resources[name] = int(value)
            elif value in ('required', 'forbidden'):
                getattr(group, value).add(name)
    numbered = len(groups.keys() - {''})
    named = {name for each in groups.values() for name in each.resources}

    plain = groups['']
    sizes = dict(shape.resources)
    plain.resources |= {
        name: sizes[name]
        for name in ('MEMORY_MB', 'DISK_GB')
        if name in sizes and name not in named
    }
    if not named & {'VCPU', 'PCPU'}:
        plain.resources |= (
            _cpus(shape.vcpus, settings) if pins else {'VCPU': shape.vcpus}
        )
    plain.resources |= collections.Counter(_special_classes(settings))
    plain.required.update(_required(settings))
    if settings['hw:cpu_thread_policy'] == 'isolate':
        plain.forbidden.add(os_traits.HW_CPU_HYPERTHREADING)
    for number, group in enumerate(_pci_groups(settings, options)):
        groups[f' pci {number}'] = group

    for group in groups.values():
        group.resources = {k: n for k, n in group.resources.items() if n}
    kept = {suffix: g for suffix, g in groups.items() if g != Group()}
    policy = settings.specs.get('group_policy')
    fault = None
    if not all(each.resources for each in kept.values()):
        fault = 'a request group of its flavor has traits and no resources'
    elif (
        numbered > 1
        and len(kept.keys() - {''}) > 1
        and policy not in ('none', 'isolate')
    ):
        fault = 'its flavor has several request groups and no group_policy'
    root = Group(
        required={*_root_required(settings), *_prefilters(settings, options)},
        forbidden={os_traits.COMPUTE_STATUS_DISABLED},
    )
    return Request(kept, root, policy == 'isolate', fault)


def _cpus(vcpus: int, settings: Settings) -> dict[str, int]:
    policy = settings['hw:cpu_policy']
    if policy not in ('dedicated', 'mixed'):
        return {'VCPU': vcpus}
    mask = (
        settings['hw:cpu_dedicated_mask'] or settings['hw:cpu_realtime_mask']
    )
    pinned = _count(mask, vcpus) if policy == 'mixed' else vcpus
    emulator = settings.specs.get('hw:emulator_threads_policy') == 'isolate'
    return {'VCPU': vcpus - pinned, 'PCPU': pinned + emulator}


def _count(mask: str, vcpus: int) -> int:
    """Count the CPUs in a mask such as ``0-3,^2``."""
    chosen: dict[bool, set[int]] = {False: set(), True: set()}
    for out, first, last in re.findall(r'(\^?)\s*(\d+)(?:-(\d+))?', mask):
        end = min(int(last or first) + 1, vcpus)
        chosen[bool(out)].update(range(int(first), end))
    if mask.strip().startswith('^'):
        chosen[False] = set(range(vcpus))
    return len(chosen[False] - chosen[True])


def _special_classes(settings: Settings) -> Iterator[str]:
    if settings.is_on('hw:mem_encryption'):
        yield 'MEM_ENCRYPTION_CONTEXT'
    for label in settings.specs.get('hw:pmem', '').split(','):
        if label.strip():
            yield os_traits.normalize_name(f'PMEM_NAMESPACE_{label.strip()}')


def _required(settings: Settings) -> Iterator[str]:
    for key, value in settings.image.items():
        if key.startswith('trait:') and value == 'required':
            yield key.removeprefix('trait:')
    for key, traits in _TRAITS.items():
        if settings[key] in traits:
            yield traits[settings[key]]
    if settings.is_on('hw:mem_encryption'):
        model = settings['hw:mem_encryption_model']
        yield _ENCRYPTION.get(model, _ENCRYPTION['amd-sev'])
    if version := settings['hw:tpm_version']:
        crb = settings['hw:tpm_model'] == 'tpm-crb'
        yield f'COMPUTE_SECURITY_TPM_{version.replace(".", "_")}'
        yield f'COMPUTE_SECURITY_TPM_{"CRB" if crb else "TIS"}'
    uefi = settings.image.get('hw_firmware_type') == 'uefi'
    if uefi and settings.is_on('hw_firmware_stateless'):
        yield 'COMPUTE_SECURITY_STATELESS_FIRMWARE'


def _root_required(settings: Settings) -> Iterator[str]:
    if settings.specs.get(DEVICE_PROFILE):
        yield 'COMPUTE_ACCELERATORS'
    if settings.is_on('hw:virtio_packed_ring'):
        yield 'COMPUTE_NET_VIRTIO_PACKED'
    if settings.is_on('hw:ephemeral_encryption'):
        yield 'COMPUTE_EPHEMERAL_ENCRYPTION'
        if form := settings['hw:ephemeral_encryption_format']:
            yield f'COMPUTE_EPHEMERAL_ENCRYPTION_{form.upper()}'
    if settings['hw:sound_model'] == 'virtio':
        yield 'COMPUTE_SOUND_MODEL_VIRTIO'
    if settings['hw:tpm_version']:
        security = settings.specs.get('hw:tpm_secret_security', 'user')
        yield _SECRET_SECURITY + security.upper()


def _prefilters(
    settings: Settings, options: nova_options.Options
) -> Iterator[str]:
    image = settings.image
    asked = {
        'query_placement_for_image_type_support': [
            f'COMPUTE_IMAGE_TYPE_{image.get("disk_format", "").upper()}'
        ],
        'image_metadata_prefilter': [
            f'{prefix}_{image[key].replace("-", "_").upper()}'
            for key, prefix in _DEVICE_MODELS.items()
            if key in image
        ],
    }
    for switch in options.request_filters & asked.keys():
        if all(hasattr(os_traits, each) for each in asked[switch]):
            yield from asked[switch]


def _pci_groups(
    settings: Settings, options: nova_options.Options
) -> Iterator[Group]:
    for name, count in settings.pci_devices:
        if (alias := options.pci_aliases.get(name)) is None:
            continue
        kind = alias.get('resource_class') or (
            f'PCI_{alias.get("vendor_id")}_{alias.get("product_id")}'
        )
        traits = str(alias.get('traits', '')).split(',')
        for _ in range(min(count, _MOST_DEVICES)):
            yield Group(
                {_custom(str(kind).upper(), _DEVICE_CLASSES): 1},
                {_custom(each, vars(os_traits)) for each in traits if each},
            )


def _custom(name: str, standard: Container[str]) -> str:
    """Spell a name as Placement does, with CUSTOM_ unless it is standard."""
    if name in standard:
        return name
    return str(os_traits.normalize_name(name.upper().removeprefix('CUSTOM_')))
