"""Mutual TLS, in which each side knows the other's very certificate."""

from collections.abc import Iterable
import datetime
import hashlib
import pathlib
import re
import secrets
import socket
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from clr_scheduler.common import exception

_VALID_FOR = datetime.timedelta(days=3650)


def create(key_path: pathlib.Path) -> pathlib.Path:
    """Write a key, and beside it the certificate to hand out."""
    key = ec.generate_private_key(ec.SECP256R1())
    # Any caller sees the certificate, so it names no one.
    name = x509.Name(
        [x509.NameAttribute(x509.NameOID.COMMON_NAME, secrets.token_hex(16))]
    )
    now = datetime.datetime.now(datetime.UTC)
    certificate = (
        x509.CertificateBuilder(
            name,
            name,
            key.public_key(),
            x509.random_serial_number(),
            now - datetime.timedelta(days=1),
            now + _VALID_FOR,
        )
        .add_extension(x509.BasicConstraints(False, None), critical=True)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    private = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.NoEncryption(),
    )
    public_path = key_path.with_suffix('.crt')
    if public_path == key_path or public_path.exists() or key_path.exists():
        raise exception.ClrError(
            f'{key_path} and {public_path} must be two new files, as partners '
            f'may know the old ones. Move those away, or choose another name.'
        )
    try:
        key_path.touch(0o600, exist_ok=False)
        key_path.write_bytes(private + certificate)
        public_path.write_bytes(certificate)
    except OSError as error:
        raise exception.ClrError(
            f'Cannot write {error.filename}: {error.strerror}. Choose another '
            f'place.'
        ) from None
    return public_path


def read_certificate(path: pathlib.Path) -> bytes:
    """Read a PEM certificate, and return it in DER. Raises ValueError."""
    try:
        certificate = x509.load_pem_x509_certificate(path.read_bytes())
    except OSError as error:
        raise ValueError(
            f'{path} cannot be read ({error.strerror}). Put the certificate '
            f'there.'
        ) from None
    except ValueError:
        raise ValueError(
            f'{path} is not a PEM certificate. Use the .crt file that was '
            f"made with the other side's key."
        ) from None
    return certificate.public_bytes(serialization.Encoding.DER)


def fingerprint(certificate: bytes) -> str:
    """Return a certificate's SHA-256, in hex."""
    return hashlib.sha256(certificate).hexdigest()


def secret(key_path: pathlib.Path) -> bytes:
    """Check a key file, and return a secret that is derived from it."""
    context(key_path, [], server=False)
    return hashlib.sha256(key_path.read_bytes()).digest()


def context(
    key_path: pathlib.Path, trusted: Iterable[bytes], server: bool
) -> ssl.SSLContext:
    """Return a TLS context that presents the key and asks for a certificate.

    The caller must still compare that with those it trusts.
    """
    made = ssl.SSLContext(
        ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT
    )
    made.minimum_version = ssl.TLSVersion.TLSv1_3
    made.check_hostname = False
    made.verify_mode = ssl.CERT_REQUIRED
    made.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    for each in trusted:
        made.load_verify_locations(cadata=each)
    try:
        made.load_cert_chain(key_path, password='')
    except OSError as error:
        cause = 'not a key with its certificate'
        raise exception.ClrError(
            f'Cannot use {key_path}: '
            f'{cause if isinstance(error, ssl.SSLError) else error.strerror}. '
            f'"clr gateway key" and "clr share key" make one.'
        ) from None
    return made


def address(text: str) -> tuple[str, int]:
    """Split ADDRESS:PORT. Raises ValueError."""
    match = re.fullmatch(
        r'(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})', text
    )
    if not match or not 0 < int(match[3]) < 65536:
        raise ValueError(
            f'{text[:60]!r} must be ADDRESS:PORT, such as 192.0.2.1:8470.'
        )
    return match[1] or match[2], int(match[3])


def listen(host: str, port: int) -> socket.socket:
    """Return a listening TCP socket."""
    family = socket.AF_INET6 if ':' in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise exception.ClrError(
            f'Cannot listen on {host}:{port}: {error.strerror}. Is this '
            f'running already? If not, choose another address.'
        ) from None
    # Connections inherit it. Without it, each answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
