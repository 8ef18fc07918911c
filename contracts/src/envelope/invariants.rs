//! What makes an envelope complete and consistent.

use std::collections::BTreeSet;

use super::{Concern, Configuration, Disclosure, Disposition, Strength};
use crate::error::{distinct, require};

pub(super) fn check(
    id: &str,
    configuration: &Configuration,
    concerns: &[Disclosure],
) -> Result<(), String> {
    require(!id.is_empty(), "the envelope has no id")?;
    for concern in Concern::ALL {
        let times = concerns.iter().filter(|disclosure| disclosure.concern == *concern).count();
        require(
            times == 1,
            format_args!("concern `{concern}` must be disclosed once, and is {times} times"),
        )?;
    }
    for disclosure in concerns {
        check_disclosure(disclosure, configuration)
            .map_err(|fault| format!("concern `{}` {fault}", disclosure.concern))?;
    }
    check_configuration(configuration)
}

fn check_disclosure(disclosure: &Disclosure, configuration: &Configuration) -> Result<(), String> {
    let Disclosure {
        concern,
        disposition,
        observation_strength: strength,
        mechanism,
        transformations,
    } = disclosure;
    let transformed = *disposition == Disposition::Transformed;
    let supported = *disposition != Disposition::Unsupported;
    require(
        transformed != transformations.is_empty(),
        "must list transformations exactly when it is transformed",
    )?;
    require(distinct(transformations), "repeats a transformation")?;
    require(
        supported == (*strength != Strength::None),
        "must be observed exactly when it is supported",
    )?;
    let mechanism = mechanism.as_deref().filter(|mechanism| !mechanism.is_empty());
    require(
        supported == mechanism.is_some(),
        "must name a mechanism exactly when it is supported",
    )?;
    match concern {
        Concern::ComputeSubstrate => {
            require(mechanism.is_none_or(is_substrate), "names no known substrate")
        }
        Concern::OperatingSystem if configuration.operating_systems.is_empty() => {
            require(!supported, "must be unsupported when no operating system is listed")
        }
        Concern::OperatingSystem => require(
            (*disposition, *strength) == (Disposition::Realized, Strength::Guest),
            "must be realized and guest-observed when operating systems are listed",
        ),
        _ => Ok(()),
    }
}

fn is_substrate(term: &str) -> bool {
    let extension = term.strip_prefix("x-").and_then(|rest| rest.split_once(':'));
    matches!(term, "virtual-machine" | "operating-system-container" | "physical-device")
        || extension.is_some_and(|(owner, name)| !owner.is_empty() && !name.is_empty())
}

fn check_configuration(configuration: &Configuration) -> Result<(), String> {
    let c = configuration;
    let texts = [&c.mode, &c.architecture, &c.image_policy, &c.network_policy];
    require(
        texts.iter().all(|text| !text.is_empty()),
        "the mode, the architecture and both policies must be given",
    )?;
    require(!c.supported_node_types.is_empty(), "no node type is supported")?;
    require(!c.supported_os_families.is_empty(), "no OS family is supported")?;
    let lists = [
        &c.supported_node_types,
        &c.supported_os_families,
        &c.supported_content_types,
        &c.supported_account_features,
        &c.supported_domain_profiles,
    ];
    require(lists.into_iter().all(|list| distinct(list)), "a list of supported terms repeats one")?;
    let mut distributions = BTreeSet::new();
    for os in &c.operating_systems {
        let name = &os.distribution;
        require(
            c.supported_os_families.contains(&os.family),
            format_args!("the family of `{name}` is not supported"),
        )?;
        require(
            !os.versions.is_empty() && distinct(&os.versions),
            format_args!("`{name}` needs distinct versions"),
        )?;
        require(
            distributions.insert((&os.family, name)),
            format_args!("`{name}` is listed twice"),
        )?;
    }
    let ordered = [c.memory_mib, c.vcpus]
        .iter()
        .all(|bounds| bounds.minimum >= 1 && bounds.contains(bounds.minimum));
    require(ordered, "a minimum of RAM or CPUs is below 1 or above its maximum")
}
