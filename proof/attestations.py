"""Attestations, held against securesystemslib's DSSE and the keys of `cryptography`."""

import json

from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import CryptoSigner, SSlibKey

from user import User, require


def another_implementation_agrees(user: User) -> None:
    foreign = Ed25519PrivateKey.generate()
    pem = foreign.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    (user.folder / "foreign.key").write_bytes(pem)
    for file, option in [("state/attest.key", ""), ("foreign.key", "--key foreign.key")]:
        written = user.run(f"attest lab {option}")
        (user.folder / "public.pem").write_text(user.run(f"attest --public-key {option}"))
        public = forms.load_pem_public_key((user.folder / "public.pem").read_bytes())
        envelope = Envelope.from_dict(json.loads(written))
        key = SSlibKey.from_crypto(public, keyid=next(iter(envelope.signatures)))
        envelope.verify([key], 1)

        statement = json.loads(envelope.payload)
        found = statement["predicate"]
        require(statement["_type"] == "https://in-toto.io/Statement/v1", statement["_type"])
        require(found["ok"] and not found["simulation"] and not found["entered"], found)
        require(any(it["strength"] == "guest-observed" for it in found["checks"]), found)
        subjects = {it["name"]: "sha256:" + it["digest"]["sha256"] for it in statement["subject"]}
        require(subjects | {"images": {}} == found["digests"], subjects)

        # It signs the same statement itself, and plumbline takes that.
        private = forms.load_pem_private_key((user.folder / file).read_bytes(), None)
        theirs = Envelope(envelope.payload, envelope.payload_type, {})
        theirs.sign(CryptoSigner(private, key))
        spelled = json.dumps(theirs.to_dict(), sort_keys=True, separators=(",", ":")) + "\n"
        (user.folder / "theirs.json").write_text(spelled)
        user.run("attest --check theirs.json --key public.pem --scenario lab.sdl.yaml")

        envelope.payload = envelope.payload.replace(b'"entered":false', b'"entered":true')
        try:
            envelope.verify([key], 1)
        except VerificationError:
            continue
        raise AssertionError("an altered statement was verified")
