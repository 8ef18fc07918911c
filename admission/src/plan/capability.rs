//! E7: a plan needs nothing that the envelope does not claim.

use std::fmt::Display;

use plumbline_contracts::envelope::{Bounds, Configuration, Disposition};
use plumbline_contracts::{Concern, Described, Envelope, Fix, Part, Plan, RuntimeDomain};
use plumbline_projection::{Need, Os, Reading, Settings};

use crate::blueprint::stated_os;
use crate::rule::plan_address;
use crate::{Refusal, Rule, Target, Violation};

fn unsupported(
    envelope: &Envelope,
    term: &str,
    address: impl Display,
    what: impl Display,
    way_out: Option<Described>,
) -> Violation {
    let code = format!("{}.realization.unsupported-{term}", envelope.backend());
    let violation = |remedy: &str| {
        let id = envelope.id();
        let message =
            format_args!("{id} does not support {what}; change the scenario, or {remedy}");
        Violation::new(Rule::E7, &code, &address, message)
    };
    match way_out {
        Some(word) if Described::choices().any(|choice| choice == word) => {
            let remedy = format!("make `{word}` describe-only to go on without it");
            violation(&remedy).fixed_by(Fix::DescribeOnly(word.to_string()))
        }
        _ => violation("choose another backend or mode"),
    }
}

pub(super) fn takes_the_domain(target: &Target, domain: RuntimeDomain) -> Result<(), Violation> {
    if target.takes(domain) {
        return Ok(());
    }
    let what = format_args!("{domain} plans");
    Err(unsupported(target.envelope(), "domain", plan_address(domain), what, None))
}

pub(super) fn substrate_is_allowed(envelope: &Envelope, plan: &Plan) -> Result<(), Refusal> {
    let substrate = envelope.substrate().into();
    Refusal::unless_none(plan.constraints.iter().filter_map(|constraint| {
        let wanted = constraint.value_domain.as_ref()?;
        if wanted.accepts(&substrate) {
            return None;
        }
        let what = format_args!("the substrate that this node asks for, only {substrate}");
        let mut violation = unsupported(envelope, "substrate", &constraint.address, what, None);
        if wanted.accepts(&"virtual-machine".into()) {
            violation.fix = Some(Fix::UseVirtualMachines);
        } else if wanted.accepts(&"operating-system-container".into()) {
            violation.fix = Some(Fix::UseContainers);
        }
        Some(violation)
    }))
}

pub(crate) fn within_envelope(envelope: &Envelope, reading: &Reading) -> Result<(), Refusal> {
    let needs = reading.needs(&Settings::of(envelope));
    Refusal::unless_none(needs.into_iter().filter_map(|(address, need)| {
        let (term, what, concern) = unmet(envelope, &need)?;
        let way_out = match need {
            Need::DomainProfile("active_directory") | Need::AccountFeature("mail" | "spn") => {
                Part::IdentityDomain.into()
            }
            _ => concern.into(),
        };
        Some(unsupported(envelope, term, address, what, Some(way_out)))
    }))
}

/// If `need` is not met: the end of its code, its description, and the concern that it falls under.
fn unmet(envelope: &Envelope, need: &Need<'_>) -> Option<(&'static str, String, Concern)> {
    let c = envelope.configuration();
    let lacks = |supported: &[String], term: &str| !supported.iter().any(|known| known == term);
    Some(match need {
        Need::NodeType(kind) if lacks(&c.supported_node_types, kind) => {
            ("node-type", format!("a `{kind}` node"), Concern::Topology)
        }
        Need::Os(Os { family: Some(family), .. }) if lacks(&c.supported_os_families, family) => {
            ("os-family", format!("a `{family}` node"), Concern::OperatingSystem)
        }
        Need::Os(os) if !lists(c, os) => {
            ("operating-system", format!("`{}`", stated_os(os).join(" ")), Concern::OperatingSystem)
        }
        Need::Architecture(name) if *name != c.architecture => {
            ("node-architecture", format!("`{name}`"), Concern::Architecture)
        }
        Need::MemoryMib(mib) if !c.memory_mib.contains(*mib) => (
            "resource",
            format!("{mib} MiB of RAM, only {}", range(c.memory_mib)),
            Concern::ResourceAllocation,
        ),
        Need::Cpus(cpus) if !c.vcpus.contains(*cpus) => (
            "resource",
            format!("{cpus} CPUs, only {}", range(c.vcpus)),
            Concern::ResourceAllocation,
        ),
        Need::ContentType(kind) if lacks(&c.supported_content_types, kind) => (
            "content-type",
            format!("`{}` content", kind.trim_start_matches("x-plumbline:")),
            Concern::ContentPlacement,
        ),
        Need::AccountFeature(feature) if lacks(&c.supported_account_features, feature) => {
            ("account-feature", format!("an account's `{feature}`"), Concern::AccountPlacement)
        }
        Need::DomainProfile(profile) if lacks(&c.supported_domain_profiles, profile) => {
            ("domain-profile", format!("an `{profile}` domain"), Concern::AccountPlacement)
        }
        Need::Concern(Concern::Acl) if !c.supports_acls => {
            ("acl", "network rules".to_owned(), Concern::Acl)
        }
        Need::Concern(concern)
            if envelope.disclosure(*concern).disposition == Disposition::Unsupported =>
        {
            (concern.as_str(), format!("any `{concern}`"), *concern)
        }
        _ => return None,
    })
}

/// An envelope with no rows only describes the operating system, and takes any of a supported family.
fn lists(configuration: &Configuration, os: &Os) -> bool {
    let rows = &configuration.operating_systems;
    rows.is_empty()
        || rows.iter().any(|row| {
            os.family.as_ref().is_none_or(|family| *family == row.family)
                && os.distribution.as_ref().is_none_or(|name| *name == row.distribution)
                && os.version.as_ref().is_none_or(|version| row.versions.contains(version))
        })
}

fn range(Bounds { minimum, maximum }: Bounds) -> String {
    maximum
        .map_or_else(|| format!("{minimum} or more"), |maximum| format!("{minimum} to {maximum}"))
}
