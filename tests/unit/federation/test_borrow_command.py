"""What ``clr borrow`` reads from files, and prints of others' text."""

import fixtures

from clr_scheduler.federation import client
from clr_scheduler.federation import messages
from tests import base
from tests.unit.federation import sample
from tests.unit.federation.sample import SSH_KEY

SUBMIT = 'submit --image debian --size 1:1'


def status(state, released=False):
    size = messages.Size(2, 4096, 20)
    return messages.Status('h', 'k', state, released, size, 'debian', 'a', [])


class BorrowTest(sample.TestCase):
    def answer(self, *answers):
        """Has the lender give these answers, or raise them, in turn."""
        patch = fixtures.MockPatchObject(
            client.Client, '_call', side_effect=answers
        )
        return self.useFixture(patch).mock

    def borrow(self, line):
        return base.clr(f'borrow {line} --file {self.path}')

    def test_output_stays_text(self):
        self.answer(
            messages.Log('a\tb\r\r\n\x1b]0;x\x07\x9b2J\rc\u202e\n\né\n')
        )
        self.assertEqual(
            (0, 'a\tb\n\\x1b]0;x\\x07\\x9b2J\\rc\\u202e\n\né\n', ''),
            self.borrow('log h'),
        )

    def test_ssh_keys_as_they_are_saved(self):
        path = self.folder / 'id.pub'
        for content in (
            SSH_KEY,
            f'\ufeff{SSH_KEY} me@é\r\n',
            f'# mine\n\n {SSH_KEY}\n\n',
        ):
            call = self.answer(status('running'))
            path.write_bytes(content.encode())
            _, _, err = self.borrow(f'{SUBMIT} --ssh-key {path}')
            self.assertEqual(SSH_KEY, call.call_args.args[-1].ssh_key)
            self.assertIn('charged for 2 vCPU, 4096 MiB, 20 GiB', err)

    def test_what_is_not_one_public_key_is_not_sent(self):
        call, path = self.answer(), self.folder / 'id.pub'
        for content, cause in (
            ((self.folder / 'gateway.key').read_bytes(), 'is a private key'),
            (b'', 'one OpenSSH public key'),
            (SSH_KEY[:-8].encode(), 'one OpenSSH public key'),
            (f'{SSH_KEY}\n{SSH_KEY}'.encode(), 'one OpenSSH public key'),
            (SSH_KEY.encode('utf-16'), 'UTF-8'),
        ):
            path.write_bytes(content)
            self.assertIn(cause, self.borrow(f'{SUBMIT} --ssh-key {path}')[2])
        call.assert_not_called()

    def test_waiting_outlasts_a_restart_and_tells_how_it_ended(self):
        for end, expected in ('finished', 0), ('revoked', 1):
            self.answer(
                status('running'),
                client.Unreachable('down'),
                status(end, True),
            )
            code, out, err = self.borrow(f'{SUBMIT} --wait')
            self.assertEqual((expected, True), (code, end in out))
            self.assertEqual(1, err.count('charged for'))

    def test_a_wait_with_seconds_is_only_a_timeout(self):
        for line, state in (
            (f'{SUBMIT} --wait 60', 'running'),
            (f'{SUBMIT} --wait 0', 'pending'),
            ('cancel h --wait 0', 'cancelled'),
        ):
            self.answer(status(state))
            code, out, _ = self.borrow(line)
            self.assertEqual((0, True), (code, state in out))

    def test_a_wait_ends_when_the_instance_halts_and_is_kept(self):
        for state in 'stopped', 'error':
            self.answer(status(state))
            code, _, err = self.borrow(f'{SUBMIT} --wait')
            self.assertEqual((1, True), (code, 'clr borrow cancel h' in err))
            self.assertNotIn('time is up', err)

    def test_only_a_job_may_be_deleted_when_it_powers_off(self):
        for options, job in (
            ('', False),
            ('--wait 60', False),
            ('--job', True),
            ('--wait', True),
        ):
            call = self.answer(status('finished', True))
            self.borrow(f'{SUBMIT} {options}')
            self.assertIs(job, call.call_args.args[-1].job)

    def test_a_path_in_the_home_of_no_user(self):
        _, _, err = self.borrow(f'{SUBMIT} --ssh-key ~.ssh/id.pub')
        self.assertIn('Cannot read ~.ssh/id.pub', err)
        self.path.write_text(sample.TEXT.replace('partner.crt', '~.x/p.crt'))
        self.assertIn('~.x/p.crt', self.borrow('look')[2])

    def test_a_wait_that_times_out_is_no_success(self):
        self.answer(status('running'))
        code, _, err = self.borrow(f'{SUBMIT} --wait --timeout 0')
        self.assertEqual((1, True), (code, 'the task goes on' in err))
