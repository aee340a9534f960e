"""A CA with a server and two clients, and a client whose CA is another."""

import subprocess

TEST_NAMES = "DNS:allowed.test,DNS:denied.test,DNS:*.allowed.test"
NEW = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"


def make_certificates(folder):
    def issue(name, *options):
        command = f"{NEW} -keyout {name}.key -out {name}.pem -subj /CN={name}".split()
        subprocess.run([*command, *options], cwd=folder, check=True, capture_output=True)

    def signed_by(ca):
        return "-CA", f"{ca}.pem", "-CAkey", f"{ca}.key", "-addext", "basicConstraints=CA:FALSE"

    issue("ca", "-addext", "keyUsage=keyCertSign")
    issue("other-ca")
    issue("server", *signed_by("ca"), "-addext", f"subjectAltName=IP:127.0.0.1,{TEST_NAMES}")
    issue("alice", *signed_by("ca"))
    issue("bob", *signed_by("ca"))
    issue("stranger", *signed_by("other-ca"))
