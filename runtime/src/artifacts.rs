//! Generates keys, certificates and random values. An output's name selects its part.

use plumbline_contracts::{Digest, Secret, Secrets};
use plumbline_projection::{Artifact, ArtifactOutput, Fault, FaultKind, Generator};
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

/// One thing that a generator makes. An output is this part if its name has a word from each list.
struct Part {
    words: &'static [&'static [&'static str]],
    private: bool,
    text: String,
}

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
    let (parts, names) = match &artifact.generator {
        Generator::Certificates(hosts) => {
            (certificates(hosts), "name it with `ca`, `ca-key`, `cert`, `key` or `chain`")
        }
        Generator::SshKeys => (ssh_keys(), "name it with `public` or `private`"),
        Generator::Random(recipe) => (random_value(recipe), ""),
        _ => (Err("its generator is unknown".into()), ""),
    };
    let parts = parts.map_err(|cause| {
        fault("/spec".to_owned(), format!("it cannot be generated: {cause}"), "check its settings")
    })?;
    let outputs =
        artifact.outputs.iter().enumerate().map(|(i, output)| match select(&parts, output) {
            Some(part) if part.private && output.public => Err(fault(
                format!("/spec/outputs/{i}"),
                format!("`{}` is a private key", output.name),
                "give it `sensitivity: secret`",
            )),
            Some(part) => Ok((output.secret.clone(), Secret::new(&*part.text))),
            None => Err(fault(
                format!("/spec/outputs/{i}"),
                format!("`{}` names no part of the bundle", output.name),
                names,
            )),
        });
    outputs.collect()
}

fn select<'a>(parts: &'a [Part], output: &ArtifactOutput) -> Option<&'a Part> {
    let has = |choices: &&[&str]| output.name.split(['-', '_']).any(|word| choices.contains(&word));
    parts.iter().find(|part| part.words.iter().all(has))
}

fn certificates(hosts: &[String]) -> Result<Vec<Part>, Cause> {
    const CA: &[&str] = &["ca", "root", "authority"];
    const KEY: &[&str] = &["key", "private"];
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
        Part { words: &[CA, KEY], private: true, text: authority.key().serialize_pem() },
        Part { words: &[CA], private: false, text: authority.pem() },
        Part { words: &[KEY], private: true, text: key.serialize_pem() },
        Part {
            words: &[&["chain", "fullchain", "bundle"]],
            private: false,
            text: format!("{leaf}{}", authority.pem()),
        },
        Part { words: &[&["cert", "crt", "certificate", "leaf"]], private: false, text: leaf },
    ])
}

fn ssh_keys() -> Result<Vec<Part>, Cause> {
    let key = PrivateKey::from(Ed25519Keypair::from_seed(&random::bytes()));
    Ok(vec![
        Part {
            words: &[&["pub", "public", "authorized"]],
            private: false,
            text: key.public_key().to_openssh()? + "\n",
        },
        Part {
            words: &[&["private", "key", "id", "identity"]],
            private: true,
            text: key.to_openssh(LineEnding::LF)?.to_string(),
        },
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

fn random_value(recipe: &Value) -> Result<Vec<Part>, Cause> {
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
    Ok(vec![Part { words: &[], private: false, text: format!("{prefix}{value}{suffix}") }])
}
