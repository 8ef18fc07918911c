//! Text with a format of its own: names, addresses, paths and sizes.

use std::net::IpAddr;

use ipnet::IpNet;
use plumbline_contracts::extension::DomainPattern;
use plumbline_contracts::{Digest, GuestPath, Username, is_identifier, is_word};

use super::Form;
use crate::limits;

pub(crate) const LONGEST_NAME: usize = 64;
pub(crate) const NAME_HINT: &str =
    "use up to 64 lower-case letters, digits, `-` and `_`, starting with a letter or a digit";

const fn form(accepts: fn(&str) -> bool, noun: &'static str, hint: &'static str) -> Form {
    Form { accepts, noun, hint, takes_variables: true }
}

pub(super) const NAME: Form =
    Form { takes_variables: false, ..form(is_identifier, "a name", NAME_HINT) };
pub(super) const FILLED: Form = form(|text| !text.is_empty(), "text", "it cannot be empty");
pub(super) const ASSIGNMENT: Form = form(
    |text| text.split_once('=').is_some_and(|(name, _)| !name.is_empty()) && !text.contains('\0'),
    "a name with a value",
    "write it like `WORD=hello`",
);
pub(super) const PROPERTY: Form = Form {
    takes_variables: false,
    ..form(
        |text| text.len() <= 512 && text.split('.').all(is_identifier),
        "the name of a property or a unit",
        "use lower-case names joined by `.`, such as `http.answers`",
    )
};
pub(super) const SEMANTIC_REFERENCE: Form = form(
    is_semantic_reference,
    "a URN or an https URL",
    "write it like `urn:example:site-up`; it is only a name, and is never fetched",
);
pub(super) const SELECTOR: Form = form(
    |text| text.starts_with('/') && text.split('~').skip(1).all(|it| it.starts_with(['0', '1'])),
    "a JSON pointer",
    "write it like `/status`",
);
pub(super) const CIDR: Form =
    form(|text| subnet(text).is_some(), "a subnet", "write it like `10.0.1.0/24`");
pub(super) const ADDRESS: Form = form(
    |text| text.parse::<IpAddr>().is_ok(),
    "an IP address",
    "write it like `10.0.1.10`, with no prefix length and no leading zeros",
);
pub(super) const DESTINATION: Form = form(
    |text| subnet(text).is_some_and(|net| net == net.trunc()),
    "the start of a subnet",
    "write it like `10.0.1.0/24`; one address is `10.0.1.10/32`, and all are `0.0.0.0/0`",
);
pub(super) const GUEST_PATH: Form = form(
    |text| guest_path(text).is_some(),
    "a plain absolute path below `/`",
    "write it like `/etc/nginx`: no doubled `/`, and no `.` or `..`",
);
pub(super) const SCRIPT: Form = form(
    |text| !text.trim().is_empty() && text.len() <= limits::SCRIPT && !text.contains('\0'),
    "a script that can be run",
    "write a command for `/bin/sh`, of up to 64 KiB; place a longer script as a file",
);
pub(super) const USER: Form = form(
    |text| Username::new(text).is_ok() || text.parse::<u32>().is_ok(),
    "a user",
    "write a user's name, or a user id in quotes",
);
pub(super) const OS_VERSION: Form = form(
    |text| {
        text.len() <= 128 && text.trim() == text && text.bytes().all(|b| (b' '..=b'~').contains(&b))
    },
    "a version",
    "use up to 128 printable ASCII characters, with no space at either end",
);
pub(super) const SECRET_REFERENCE: Form = form(
    |text| {
        text.len() <= 256
            && text.starts_with(|c: char| c.is_ascii_lowercase())
            && text.split(['.', '_', '-']).all(is_word)
    },
    "a reference to a secret",
    "use lower-case words joined by `.`, `_` or `-`, such as `operator-secret.db`",
);
pub(super) const RELATIVE_PATH: Form = form(
    is_plain_path,
    "a plain relative path",
    "write it like `certs/ca.pem`: no leading or doubled `/`, no `.` or `..`, no backslash",
);
pub(super) const MOUNT_PATH: Form = form(
    |text| text.strip_prefix('/').is_some_and(is_plain_path),
    "a plain absolute path below `/`",
    "write it like `/var/lib/data`: no trailing or doubled `/`, no `.` or `..`, no backslash",
);
pub(super) const ABSOLUTE_PATH: Form =
    form(|text| text.starts_with('/'), "an absolute path", "start it with `/`");
pub(super) const URL_PATH: Form = form(
    |text| text.starts_with('/') && !text.contains(char::is_whitespace),
    "the path of a URL",
    "write it like `/health`, with no spaces",
);
pub(super) const FILE_MODE: Form = form(
    |text| {
        let digits = text.strip_prefix("0o").unwrap_or(text);
        let is_octal = digits.bytes().all(|digit| (b'0'..=b'7').contains(&digit));
        text.is_empty() || is_octal && (3..=4).contains(&digits.len())
    },
    "a file's mode",
    "write three or four octal digits in quotes, like `\"0640\"`",
);
pub(super) const DIGEST: Form = form(
    |text| text.parse::<Digest>().is_ok(),
    "a digest",
    "write `sha256:` and 64 lower-case hexadecimal digits",
);
pub(super) const DNS_NAME: Form = form(
    |text| text.len() <= 253 && text.split('.').all(|label| is_label(label, 63)),
    "a DNS name",
    "write it like `corp.example`",
);
pub(crate) const DOMAIN: Form = form(
    |text| domain(text).is_some(),
    "a domain",
    "write it like `files.example.org` or `*.example.org`",
);
pub(super) const NETBIOS_NAME: Form =
    form(|text| is_label(text, 15), "a NetBIOS name", "use up to 15 letters, digits and hyphens");
pub(super) const MODULE_ID: Form = form(
    |text| text.split_once('/').is_some_and(|(by, name)| is_identifier(by) && is_identifier(name)),
    "a module id",
    "write it as `publisher/name`, in lower case",
);
pub(super) const POINTER: Form = Form {
    takes_variables: false,
    ..form(
        |text| text.starts_with('/') && text.len() <= 4096,
        "a JSON pointer",
        "write it like `/nodes/web`",
    )
};
pub(super) const AFFIX: Form = form(
    |text| text.chars().count() <= 256 && !text.contains(|c: char| c.is_ascii_control()),
    "a prefix or a suffix",
    "use up to 256 printable characters",
);
pub(super) const ALPHABET: Form = form(
    |text| {
        let distinct: std::collections::BTreeSet<char> = text.chars().collect();
        distinct.len() >= 2
            && distinct.len() == text.chars().count()
            && !text.contains(|c: char| c.is_whitespace() || c.is_ascii_control())
    },
    "an alphabet",
    "list two or more characters, each once, with no spaces",
);

/// Whether this is `x-owner:term`, the form of a private addition to a vocabulary.
pub(crate) fn is_extension(text: &str) -> bool {
    let parts = text.strip_prefix("x-").and_then(|rest| rest.split_once(':'));
    parts.is_some_and(|(owner, term)| owner.split('-').chain(term.split('-')).all(is_word))
}

/// Reads a domain or a wildcard, in any case and with or without a last dot.
pub(crate) fn domain(text: &str) -> Option<DomainPattern> {
    DomainPattern::new(text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase()).ok()
}

/// Reads a path, which may end in a slash.
pub(crate) fn guest_path(text: &str) -> Option<GuestPath> {
    GuestPath::new(text.strip_suffix('/').unwrap_or(text)).ok()
}

fn is_semantic_reference(text: &str) -> bool {
    let is_url = |rest: &str| !rest.is_empty() && !rest.contains(char::is_whitespace);
    let is_urn = |rest: &str| {
        rest.starts_with(|c: char| c.is_ascii_alphanumeric())
            && rest.chars().all(|c| c.is_ascii_alphanumeric() || ":._~-".contains(c))
    };
    text.len() <= 2048
        && (text.strip_prefix("https://").is_some_and(is_url)
            || text.strip_prefix("urn:").is_some_and(is_urn))
}

fn is_label(text: &str, longest: usize) -> bool {
    (1..=longest).contains(&text.len())
        && text.trim_matches('-') == text
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn is_plain_path(text: &str) -> bool {
    !text.contains(|c: char| c == '\\' || c.is_ascii_control())
        && text.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

/// Reads `ADDRESS/LENGTH`. Host bits may be set.
pub(crate) fn subnet(text: &str) -> Option<IpNet> {
    let (address, length) = text.split_once('/')?;
    if !length.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    IpNet::new(address.parse().ok()?, length.parse().ok()?).ok()
}

/// A size in bytes.
#[derive(Debug, PartialEq)]
pub(crate) struct Size {
    pub bytes: i64,
    /// The unit that a short form such as `G` was taken for. RAES refuses short forms.
    pub assumed_unit: Option<&'static str>,
}

const UNITS: &[(&str, f64)] = &[
    ("B", 1.0),
    ("KB", 1e3),
    ("MB", 1e6),
    ("GB", 1e9),
    ("TB", 1e12),
    ("KiB", 1024.0),
    ("MiB", 1024.0 * 1024.0),
    ("GiB", 1024.0 * 1024.0 * 1024.0),
    ("TiB", 1024.0 * 1024.0 * 1024.0 * 1024.0),
];

/// Reads `512 MiB`, `1.5gb`, `2G` or a number of bytes.
pub(crate) fn size(text: &str) -> Option<Size> {
    let text = text.trim();
    let unit_at = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let amount = &text[..unit_at];
    let unit = text[unit_at..].trim_start();
    if amount.starts_with('.') || amount.ends_with('.') || unit.is_empty() && amount.contains('.') {
        return None;
    }
    let unit = if unit.is_empty() { "B" } else { unit };
    let exact = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit));
    // QEMU, libvirt and Docker all read `G` as a power of two.
    let is_short_for = |name: &str| {
        name.len() == 3 && name.get(..unit.len()).is_some_and(|s| s.eq_ignore_ascii_case(unit))
    };
    let (name, factor) = exact.or_else(|| UNITS.iter().find(|(name, _)| is_short_for(name)))?;
    #[expect(
        clippy::cast_possible_truncation,
        reason = "RAES truncates; the range is checked next"
    )]
    let bytes = (amount.parse::<f64>().ok()? * factor) as i64;
    let assumed_unit = exact.is_none().then_some(*name);
    (1..=limits::INTEGER).contains(&bytes).then_some(Size { bytes, assumed_unit })
}
