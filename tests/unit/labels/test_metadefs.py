"""Glance's metadata definitions agree with the code that reads labels."""

import itertools
import json
import re

import fixtures

from clr_scheduler.common import exception
from clr_scheduler.labels import keys
from clr_scheduler.labels import lattice
from clr_scheduler.nova_adapter import extra_specs
from tests import base

READERS = {
    'OS::Nova::Flavor': keys.instance_label,
    'OS::Nova::Aggregate': keys.host_label,
}
KEYS = {
    value
    for name, value in vars(keys).items()
    if name.isupper() and re.fullmatch(r'clr:\w+', str(value))
}


def reads(resource, key, value):
    """Whether the scheduler can read this item of a flavor or aggregate."""
    try:
        READERS[resource]([(key, value)], lattice.DEFAULT_LEVELS)
    except exception.InvalidLabel:
        return False
    return True


def saves(field, value):
    """Whether Horizon's form lets this value be saved."""
    if 'enum' in field:
        return value in field['enum']
    # In JavaScript, \w is only ASCII.
    matches = re.fullmatch(field['pattern'], value, re.ASCII)
    return bool(matches) and len(value) <= field['maxLength']


class DefinitionsTest(base.TestCase):
    def setUp(self):
        super().setUp()
        self.fields = {}
        for path in (base.ROOT / 'etc/glance/metadefs').iterdir():
            namespace = json.loads(path.read_text())
            (resource,) = namespace['resource_type_associations']
            for key, field in namespace['properties'].items():
                self.fields[resource['name'], key] = field

    def test_they_offer_just_the_keys_that_are_read(self):
        self.assertEqual(
            {
                (resource, key)
                for resource, key in itertools.product(READERS, KEYS)
                if reads(resource, key, 'secret')
            },
            set(self.fields),
        )

    def test_levels_are_chosen_and_other_names_are_typed(self):
        for (resource, key), field in self.fields.items():
            # Horizon would write an array as "<in> a,b".
            self.assertEqual('string', field['type'])
            if reads(resource, key, 'no-such-level'):
                for good in 'hr', 'R and D, c++,a/b', 'données', 'x' * 255:
                    self.assertTrue(saves(field, good), good)
            else:
                self.assertEqual(list(lattice.DEFAULT_LEVELS), field['enum'])

    def test_a_field_that_was_added_and_left_alone_cannot_be_saved(self):
        for field in self.fields.values():
            # Horizon writes "null" for no default, and that is a valid name.
            self.assertFalse(saves(field, field.get('default', 'null')))

    def test_what_the_form_saves_passes_the_api_and_the_scheduler(self):
        self.useFixture(
            fixtures.MockPatchObject(
                extra_specs, '_levels', lambda: lattice.DEFAULT_LEVELS
            )
        )
        (validator,) = extra_specs.register()
        typed = [
            *lattice.DEFAULT_LEVELS,
            'x' * 256,
            *(f'a{chr(code)}b' for code in range(128)),
            *map(''.join, itertools.product(['', *'aé_+-, <'], repeat=4)),
        ]
        for (resource, key), field in self.fields.items():
            saved = [value for value in typed if saves(field, value)]
            self.assertNotEqual([], saved)
            for value in saved:
                self.assertTrue(reads(resource, key, value), value)
                if resource == 'OS::Nova::Flavor':
                    validator.validate(key, value)
