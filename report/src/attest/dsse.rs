//! The Dead Simple Signing Envelope, version 1, with one signature and one spelling.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use ed25519_dalek::{Signature, Signer};
use serde::{Deserialize, Serialize};

use super::{Error, PrivateKey, PublicKey};

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    payload: String,
    payload_type: String,
    signatures: Vec<Signed>,
}

#[derive(Serialize, Deserialize)]
struct Signed {
    keyid: String,
    sig: String,
}

/// What is signed: DSSE's pre-authentication encoding.
fn message(payload: &[u8]) -> Vec<u8> {
    let head = format!("DSSEv1 {} {PAYLOAD_TYPE} {} ", PAYLOAD_TYPE.len(), payload.len());
    [head.as_bytes(), payload].concat()
}

fn encode(payload: &[u8], key: &PublicKey, signature: &Signature) -> String {
    let envelope = Envelope {
        payload: STANDARD.encode(payload),
        payload_type: PAYLOAD_TYPE.to_owned(),
        signatures: vec![Signed { keyid: key.id(), sig: STANDARD.encode(signature.to_bytes()) }],
    };
    serde_json::to_string(&envelope).expect("an envelope is plain data") + "\n"
}

pub(super) fn sign(payload: &[u8], key: &PrivateKey) -> String {
    encode(payload, &key.public(), &key.0.sign(&message(payload)))
}

/// DSSE signs only the payload and its type, so the rest is held against the one way to write it.
pub(super) fn verify(bytes: &[u8], key: &PublicKey) -> Result<Vec<u8>, Error> {
    let envelope: Envelope = plumbline_contracts::json::read(bytes)
        .map_err(|error| Error::Malformed(error.to_string()))?;
    if envelope.payload_type != PAYLOAD_TYPE {
        return Err(Error::Malformed(format!("its payload is not {PAYLOAD_TYPE}")));
    }
    let id = key.id();
    let signed = envelope.signatures.iter().find(|it| it.keyid == id).ok_or(Error::OtherKey(id))?;
    let decode = |text: &str| STANDARD.decode(text).map_err(|_| Error::Altered);
    let payload = decode(&envelope.payload)?;
    let signature = Signature::from_slice(&decode(&signed.sig)?).map_err(|_| Error::Altered)?;
    key.0.verify_strict(&message(&payload), &signature).map_err(|_| Error::Altered)?;
    if encode(&payload, key, &signature).as_bytes() != bytes {
        return Err(Error::Rewritten);
    }
    Ok(payload)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_byte_can_be_altered_added_or_dropped() {
        let key = PrivateKey(ed25519_dalek::SigningKey::from_bytes(&[7; 32]));
        let signed = sign(b"{}", &key).into_bytes();
        let key = key.public();
        assert_eq!(verify(&signed, &key).unwrap(), b"{}");
        for (at, &byte) in signed.iter().enumerate() {
            let with = |new: &[u8]| [&signed[..at], new, &signed[at + 1..]].concat();
            for altered in [with(&[byte ^ 1]), with(b" "), with(&[b' ', byte]), with(b"")] {
                assert!(verify(&altered, &key).is_err(), "{}", String::from_utf8_lossy(&altered));
            }
        }
    }
}
