"""The text of nova.conf for an embedded cloud."""

#: Ends inside [filter_scheduler].
STOCK = """
[DEFAULT]
cpu_allocation_ratio = 4.0
[filter_scheduler]
"""
#: Ends inside [clr_scheduler].
WITH_PLACEMENT = f"""{STOCK}
available_filters = nova.scheduler.filters.all_filters
available_filters = clr_scheduler.filters.all_filters
enabled_filters = ComputeFilter,OpenServerFilter
weight_classes = nova.scheduler.weights.all_weighers,
                 clr_scheduler.weights.OpenServerWeigher
[clr_scheduler]
"""
WITH_LABELS = WITH_PLACEMENT.replace(
    'OpenServerFilter', 'SecurityLabelFilter,OpenServerFilter'
)
