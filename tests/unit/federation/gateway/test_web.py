"""The OpenAPI description."""

import json

import jsonschema
import msgspec

from clr_scheduler.federation import messages
from clr_scheduler.federation import vectors
from tests import base


class DescriptionTest(base.TestCase):
    def test_openapi(self):
        described = json.loads(base.clr('gateway openapi')[1])
        self.assertEqual(
            {
                '/v1/vectors': ['post'],
                '/v1/tasks': ['get', 'post'],
                '/v1/tasks/{handle}': ['delete', 'get'],
                '/v1/tasks/{handle}/log': ['get'],
            },
            {path: sorted(each) for path, each in described['paths'].items()},
        )
        size = messages.Size(1, 1)
        for message in (
            messages.Advert(vectors.condense([[8] * 6]), ['abc']),
            messages.Submission('a', size, 'b', user_data=bytes(49_149)),
        ):
            name = type(message).__name__
            jsonschema.validate(
                json.loads(msgspec.json.encode(message)),
                described | {'$ref': f'#/components/schemas/{name}'},
            )
