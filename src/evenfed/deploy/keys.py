"""The server's certificate and the sites' keys."""

import os
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from evenfed.errors import InputError

_VALID = timedelta(days=5 * 365)
_CLOCK_SKEW = timedelta(days=1)
_OWN_NAMES = ("localhost", "127.0.0.1", "::1")
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False, content_commitment=False, key_encipherment=False, data_encipherment=False,
    key_agreement=False, key_cert_sign=True, crl_sign=True, encipher_only=False, decipher_only=False,
)  # fmt: skip


def make_certificates(host: str) -> tuple[bytes, bytes, bytes]:
    """A new CA's certificate, and the server's certificate and key. The CA's key is forgotten."""
    authority, server = _new_key(), _new_key()
    ca = (
        _certificate("evenfed CA", authority, authority)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_SIGNS_CERTIFICATES, critical=True)
    )
    names = [_alternative_name(name) for name in dict.fromkeys((host, *_OWN_NAMES))]
    leaf = (
        _certificate("evenfed server", server, authority)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    ca_pem, leaf_pem = (one.sign(authority, hashes.SHA384()).public_bytes(Encoding.PEM) for one in (ca, leaf))
    return ca_pem, leaf_pem, server.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def make_site_key(path: Path) -> bytes:
    """Write a new private key to `path`, and return its public key."""
    key = _new_key()
    write_secret(path, key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
    return key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b"\n"


def write_secret(path: Path, content: bytes) -> None:
    """Write a file that nobody but its owner can read, not even for a moment."""
    path.unlink(missing_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)


def keep_secret(path: Path) -> None:
    """Take back the access that a copy or an archive gave to others."""
    with suppress(OSError):  # a read-only mount keeps the mode that it was given
        path.chmod(path.stat().st_mode & 0o700)


def read_private_key(path: Path) -> ec.EllipticCurvePrivateKey:
    with suppress(OSError, ValueError, TypeError, UnsupportedAlgorithm):
        key = serialization.load_ssh_private_key(path.read_bytes(), None)
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return key
    raise InputError(
        f"{path} is not a private ECDSA key. Make one with: evenfed deploy key {path.parent} --overwrite"
    )


def read_public_key(path: Path) -> ec.EllipticCurvePublicKey:
    with suppress(OSError, ValueError, UnsupportedAlgorithm):
        key = serialization.load_ssh_public_key(path.read_bytes())
        if isinstance(key, ec.EllipticCurvePublicKey):
            return key
    raise InputError(
        f"{path} is not a public ECDSA key. Ask the site for the file that evenfed deploy key wrote."
    )


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP384R1())


def _certificate(
    name: str, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    subject, issuer = (x509.Name.from_rfc4514_string(f"CN={one}") for one in (name, "evenfed CA"))
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + _VALID)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
    )


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)
