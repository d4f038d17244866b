"""A company's CA, with its files in a workspace."""

import ssl

import trustme


class Company:
    def __init__(self, root):
        self.root, self.ca = root, trustme.CA()
        root.mkdir(parents=True, exist_ok=True)
        self.ca.cert_pem.write_to_path(root / "ca.pem")

    def server(self, *names, mutual=False, **dates):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.ca.issue_cert(*names or ["127.0.0.1"], **dates).configure_cert(context)
        if mutual:
            self.ca.configure_trust(context)
            context.verify_mode = ssl.CERT_REQUIRED
        return context

    def issue(self, name="pawl", by=None, **dates):
        """Write Pawl's certificate and key, and return a tool's keys for them."""
        issued = (by or self.ca).issue_cert(f"{name}.test", common_name=name, **dates)
        (self.root / "pawl.crt").write_bytes(b"".join(blob.bytes() for blob in issued.cert_chain_pems))
        issued.private_key_pem.write_to_path(self.root / "pawl.key")
        return {"ca_file": "ca.pem", "cert_file": "pawl.crt", "key_file": "pawl.key"}
