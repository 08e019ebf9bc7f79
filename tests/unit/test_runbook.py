"""The ``clr`` commands on the pages about adoption are ones that it takes."""

import argparse
import re

import fixtures

from tests import base


class Parsed(BaseException):
    """Stops a command once its words are understood."""


class RunbookTest(base.TestCase):
    def test_every_command_parses(self):
        def stopping(parse):
            def stop(parser, argv):
                parse(parser, argv)
                raise Parsed

            return stop

        for name in 'parse_args', 'parse_intermixed_args':
            self.useFixture(
                fixtures.MockPatchObject(
                    argparse.ArgumentParser,
                    name,
                    stopping(getattr(argparse.ArgumentParser, name)),
                )
            )
        for page in 'adopt', 'installers', 'devstack':
            text = (base.ROOT / f'docs/operator/{page}.md').read_text()
            lines = re.findall(r'\$ clr (.*)', text)
            self.assertNotEqual([], lines)
            for line in lines:
                try:
                    _, _, error = base.clr(line)
                except Parsed:
                    continue
                self.fail(f'clr {line}: {error}')
