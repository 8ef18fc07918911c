//! Generates keys, certificates and random values.

use plumbline_contracts::{Digest, Secret, Secrets};
use plumbline_projection::{Artifact, BundlePart, Fault, FaultKind, Generator};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use serde::Deserialize;
use serde_json::{Value, json};
use ssh_key::private::Ed25519Keypair;
use ssh_key::{LineEnding, PrivateKey};

use crate::random;

const MAX_RANDOM_LENGTH: usize = 1 << 16;

type Parts = Vec<(BundlePart, String)>;
type Cause = Box<dyn std::error::Error>;

/// What `artifact` is made from. When this changes, what was generated no longer fits.
pub(crate) fn recipe(artifact: &Artifact) -> Digest {
    let generator = match &artifact.generator {
        Generator::Certificates(hosts) => json!({"certificates": hosts}),
        Generator::Random(recipe) => json!({"random": recipe}),
        _ => json!("ssh"),
    };
    Digest::of(
        json!([generator, artifact.outputs.iter().map(|output| &output.name).collect::<Vec<_>>()])
            .to_string(),
    )
}

pub(crate) fn generate(artifact: &Artifact) -> Result<Secrets, Fault> {
    let fault = |pointer: String, message: String, hint: &str| {
        Fault::new(FaultKind::Unbuildable, &artifact.address, pointer, message, hint)
    };
    let parts = match &artifact.generator {
        Generator::Certificates(hosts) => certificates(hosts),
        Generator::SshKeys => ssh_keys(),
        Generator::Random(recipe) => random_value(recipe),
        _ => Err("its generator is unknown".into()),
    };
    let parts = parts.map_err(|cause| {
        fault("/spec".to_owned(), format!("it cannot be generated: {cause}"), "check its settings")
    })?;
    let outputs = artifact.outputs.iter().enumerate().map(|(i, output)| {
        if output.public && matches!(output.part, BundlePart::AuthorityKey | BundlePart::PrivateKey)
        {
            let message = format!("`{}` is a private key", output.name);
            return Err(fault(
                format!("/spec/outputs/{i}"),
                message,
                "give it `sensitivity: secret`",
            ));
        }
        let made = parts.iter().find(|(part, _)| *part == output.part);
        let (_, text) = made.expect("an output's part is one of its generator's");
        Ok((output.secret.clone(), Secret::new(&**text)))
    });
    outputs.collect()
}

fn certificates(hosts: &[String]) -> Result<Parts, Cause> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "plumbline range authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;

    let mut params = CertificateParams::new(hosts)?;
    params
        .distinguished_name
        .push(DnType::CommonName, hosts.first().map_or("plumbline", String::as_str));
    params.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    params.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    let leaf = params.signed_by(&key, &authority)?.pem();
    Ok(vec![
        (BundlePart::AuthorityKey, authority.key().serialize_pem()),
        (BundlePart::Authority, authority.pem()),
        (BundlePart::PrivateKey, key.serialize_pem()),
        (BundlePart::Chain, format!("{leaf}{}", authority.pem())),
        (BundlePart::Leaf, leaf),
    ])
}

fn ssh_keys() -> Result<Parts, Cause> {
    let key = PrivateKey::from(Ed25519Keypair::from_seed(&random::bytes()));
    Ok(vec![
        (BundlePart::PublicKey, key.public_key().to_openssh()? + "\n"),
        (BundlePart::PrivateKey, key.to_openssh(LineEnding::LF)?.to_string()),
    ])
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Recipe {
    alphabet: Option<String>,
    custom_alphabet: Option<String>,
    length: Option<usize>,
    entropy_bits: Option<u32>,
    format: Option<Affixes>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Affixes {
    prefix: String,
    suffix: String,
}

fn random_value(recipe: &Value) -> Result<Parts, Cause> {
    let recipe = Recipe::deserialize(recipe)?;
    let alphanumeric = || ('0'..='9').chain('A'..='Z').chain('a'..='z');
    let alphabet: Vec<char> = match recipe.alphabet.as_deref() {
        None => recipe.custom_alphabet.unwrap_or_default().chars().collect(),
        Some("digits") => ('0'..='9').collect(),
        Some("hex_lower") => ('0'..='9').chain('a'..='f').collect(),
        Some("hex_upper") => ('0'..='9').chain('A'..='F').collect(),
        Some("alpha") => alphanumeric().filter(char::is_ascii_alphabetic).collect(),
        Some("alphanumeric") => alphanumeric().collect(),
        Some("base32") => ('A'..='Z').chain('2'..='7').collect(),
        Some("base58") => alphanumeric().filter(|&c| !"0OIl".contains(c)).collect(),
        Some(other) => return Err(format!("there is no alphabet `{other}`").into()),
    };
    let bits_each = (alphabet.len() as f64).log2();
    let enough = |bits: u32| {
        (1..=MAX_RANDOM_LENGTH).find(|&length| length as f64 * bits_each >= f64::from(bits))
    };
    let length = recipe.length.or_else(|| enough(recipe.entropy_bits?));
    let length =
        length.filter(|length| alphabet.len() > 1 && (1..=MAX_RANDOM_LENGTH).contains(length));
    let length = length.ok_or(
        "it needs an alphabet of two or more characters, and a `length` or `entropy_bits`",
    )?;
    let Affixes { prefix, suffix } = recipe.format.unwrap_or_default();
    let value: String = (0..length).map(|_| alphabet[random::below(alphabet.len())]).collect();
    Ok(vec![(BundlePart::Value, format!("{prefix}{value}{suffix}"))])
}
