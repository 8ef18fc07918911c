//! A figure, and the bound that it must keep.

/// Returns how many are missed.
pub(super) fn print_targets(targets: &[Target]) -> usize {
    println!("\n| Measure | Target | Measured | |\n|---|--:|--:|---|");
    for target in targets {
        let bound = match target.bound {
            Bound::Above(least) => format!("more than {least}"),
            Bound::AtLeast(least) => format!("at least {least}"),
            Bound::AtMost(most) => format!("at most {most}"),
        };
        let verdict = if target.is_met() { "met" } else { "MISSED" };
        println!("| {} | {bound} | {:.2} | {verdict} |", target.measure, target.value);
    }
    targets.iter().filter(|target| !target.is_met()).count()
}

pub(super) struct Target {
    measure: String,
    value: f64,
    bound: Bound,
}

pub(super) enum Bound {
    Above(f64),
    AtLeast(f64),
    AtMost(f64),
}

impl Target {
    pub(super) fn new(measure: impl Into<String>, value: f64, bound: Bound) -> Self {
        Self { measure: measure.into(), value, bound }
    }

    pub(super) fn is_met(&self) -> bool {
        match self.bound {
            Bound::Above(least) => self.value > least,
            Bound::AtLeast(least) => self.value >= least,
            Bound::AtMost(most) => self.value <= most,
        }
    }
}
