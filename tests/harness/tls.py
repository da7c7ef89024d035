"""A throwaway certificate authority, and a certificate from it for `localhost` and 127.0.0.1."""

from pathlib import Path

import trustme


class Authority:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.ca_file = folder / "ca.pem"
        self.certificate_file = folder / "server.pem"
        self.key_file = folder / "server.key"
        authority = trustme.CA()
        issued = authority.issue_cert("localhost", "127.0.0.1")
        authority.cert_pem.write_to_path(self.ca_file)
        issued.cert_chain_pems[0].write_to_path(self.certificate_file)
        issued.private_key_pem.write_to_path(self.key_file)

    def config(self, required: bool = False) -> str:
        files = f'certificate = "{self.certificate_file}"\nkey = "{self.key_file}"\n'
        return f"[tls]\n{files}required = {str(required).lower()}\n"
