"""A filter and weighers such as an operator writes."""

from nova.scheduler import filters
from nova.scheduler import weights


def rack(host):
    return host.partition('-')[0]


class RackFilter(filters.BaseHostFilter):
    """Keeps a group's members in different racks."""

    RUN_ON_REBUILD = False

    def host_passes(self, host_state, spec_obj):
        taken = spec_obj.instance_group.hosts
        return rack(host_state.host) not in map(rack, taken)


class SevenWeigher(weights.BaseHostWeigher):
    """Likes the hosts whose names end in 7."""

    def _weigh_object(self, host_state, weight_properties):
        return int(host_state.host.endswith('7'))


class IdleWeigher(weights.BaseHostWeigher):
    """Likes idle hosts, as a weigher on CPU load does."""

    def _weigh_object(self, host_state, weight_properties):
        return -host_state.vcpus_used
