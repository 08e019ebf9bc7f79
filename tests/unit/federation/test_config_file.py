"""gateway.yaml and keys."""

from clr_scheduler.common import exception
from clr_scheduler.federation import config_file
from clr_scheduler.labels import lattice
from tests import base
from tests.unit.federation import sample

SECOND_PEER = """
  rival:
    certificate: {}.crt
    clouds: {{lab: {{projects: [{}]}}}}
"""


class FileTest(sample.TestCase):
    def test_the_sample(self):
        settings = config_file.load(self.path)
        peer = settings.peers['university']
        self.assertEqual(['lab', 'partner'], peer.children)
        self.assertEqual(lattice.Label(1), peer.clearance)
        self.assertEqual((0.25, 2), (peer.limits.share, peer.limits.tenants))
        self.assertEqual(
            f'sqlite:///{self.folder}/gateway.db', settings.database
        )

    def test_mistakes_name_their_cause(self):
        def edit(old, new):
            self.assertIn(old, sample.TEXT)
            return sample.TEXT.replace(old, new)

        for content, cause in (
            ('', 'there is nothing'),
            ('peers:', '"children" is missing'),
            (edit('https:', 'http:'), 'always use TLS'),
            (edit('example:8470', 'example:port'), 'https://HOST:PORT'),
            (edit('0.0.0.0:8470', '8470'), 'ADDRESS:PORT'),
            (edit('omit_hosts', 'omit_host'), 'Use omit_hosts'),
            (edit('[free_disk_gb]', '[disk]'), 'disk is not a field'),
            (edit('[image]', '[images]'), 'images, which is no label'),
            (edit('[image]', '[level=top]'), 'which is no label'),
            (edit('[image]', '[department=reserch]'), 'which is no label'),
            (edit('example:8470', 'example:84700'), 'https://HOST:PORT'),
            (edit('example:8470', 'example:8470/v1'), 'no path'),
            (edit('{level: internal}', 'internal'), 'like {level: secret}'),
            (edit('images:', 'network: lan\n    images:'), 'give the ID'),
            (edit('25%', '25'), 'at most 1'),
            (edit('[partner]', '[lab]'), 'lab is not a child gateway'),
            (edit('      lab:', '      lob:'), 'lob is not a cloud'),
            (edit('tier: preferred', 'level: secret'), 'outside'),
            (edit('university.crt', 'none.crt'), 'cannot be read'),
            (edit('university.crt', 'gateway.yaml'), 'not a PEM'),
            (sample.TEXT + 'stale_seconds: 40', 'at least twice'),
            (
                sample.TEXT + SECOND_PEER.format('university', 'x'),
                'certificate',
            ),
            (
                sample.TEXT + SECOND_PEER.format('partner', 'lab-admin'),
                'the admin',
            ),
            (
                sample.TEXT
                + SECOND_PEER.format('partner', 'lab-university-1'),
                'same project lab-university-1 as peer university',
            ),
        ):
            self.path.write_text(content)
            error = self.assertRaises(
                exception.ClrError, config_file.load, self.path
            )
            self.assertIn(cause, str(error))

    def test_a_key_is_private_and_never_replaced(self):
        path = self.folder / 'gateway.key'
        before = path.read_bytes()
        self.assertEqual(0o600, path.stat().st_mode & 0o777)
        self.assertNotIn('PRIVATE', path.with_suffix('.crt').read_text())
        self.assertEqual(2, base.clr(f'gateway key {path}')[0])
        self.assertEqual(before, path.read_bytes())
