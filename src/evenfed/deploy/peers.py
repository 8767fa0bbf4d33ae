"""How a site vouches for its key of a secure run, and checks the other sites' against its `peers` folder."""

from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ec import ECDSA
from cryptography.hazmat.primitives.hashes import SHA384

from evenfed.deploy.folders import PEERS, SITE_KEY
from evenfed.deploy.keys import read_private_key, read_public_key


@dataclass(frozen=True)
class Peers:
    """Without that folder, the site takes the server's word for the other sites' keys."""

    folder: Path

    @property
    def are_checked(self) -> bool:
        return (self.folder / PEERS).exists()

    def known(self) -> dict[str, Path]:
        return {path.stem: path for path in sorted((self.folder / PEERS).glob("*.pub"))}

    def sign(self, statement: bytes) -> str:
        path = self.folder / SITE_KEY
        return read_private_key(path).sign(statement, ECDSA(SHA384())).hex() if path.exists() else ""

    def why_untrusted(self, site: str, statement: bytes, signature: str) -> str | None:
        if not self.are_checked:
            return None
        if (path := self.known().get(site)) is None:
            return f'has no key of "{site}" in its {PEERS} folder, so it will not share a sum with it'
        key = read_public_key(path)
        try:
            key.verify(bytes.fromhex(signature), statement, ECDSA(SHA384()))
        except (InvalidSignature, ValueError):
            return f'was given a key for "{site}" that was not signed with its {PEERS}/{path.name}'
        return None
