//! What a proposition says of a probe's value.

use serde::Deserialize;

/// A test of a value. Types are never coerced.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct Predicate(Test);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Test {
    Presence {},
    Boolean { operator: Equality, expected: bool },
    String { operator: Equality, expected: Option<Texts>, expected_from: Option<Generated> },
    Number { operator: Comparison, expected: f64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Equality {
    #[serde(alias = "in")]
    Equals,
    #[serde(alias = "not_in")]
    NotEquals,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Comparison {
    Equals,
    NotEquals,
    LessThan,
    LessThanOrEqual,
    GreaterThan,
    GreaterThanOrEqual,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged)]
enum Texts {
    One(String),
    Any(Vec<String>),
}

/// A value that was generated for the range, such as a flag.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Generated {
    /// The artifact, as the scenario names it.
    pub generated_artifact: String,
    /// Its output.
    pub output: String,
}

impl Equality {
    fn holds(self, equal: bool) -> bool {
        equal == (self == Self::Equals)
    }
}

impl Predicate {
    /// Whether a probe's output is its value. Otherwise its exit status is.
    pub fn reads_output(&self) -> bool {
        matches!(self.0, Test::String { .. } | Test::Number { .. })
    }

    /// The secret that it compares with. Only the host can judge such a reading.
    pub fn expected_from(&self) -> Option<&Generated> {
        match &self.0 {
            Test::String { expected_from, .. } => expected_from.as_ref(),
            _ => None,
        }
    }

    /// Whether it holds of `output`, if that can be told. `secret` is the value of [`Self::expected_from`].
    pub fn holds_of_output(&self, output: &str, secret: Option<&str>) -> Option<bool> {
        let output = output.trim();
        match &self.0 {
            Test::Presence {} | Test::Boolean { .. } => None,
            Test::String { operator, expected, .. } => Some(operator.holds(match expected {
                Some(Texts::One(text)) => text == output,
                Some(Texts::Any(texts)) => texts.iter().any(|text| text == output),
                None => secret?.trim() == output,
            })),
            Test::Number { operator, expected } => {
                let number = output.parse::<f64>().ok().filter(|number| number.is_finite())?;
                let order = number.partial_cmp(expected)?;
                Some(match operator {
                    Comparison::Equals => order.is_eq(),
                    Comparison::NotEquals => order.is_ne(),
                    Comparison::LessThan => order.is_lt(),
                    Comparison::LessThanOrEqual => order.is_le(),
                    Comparison::GreaterThan => order.is_gt(),
                    Comparison::GreaterThanOrEqual => order.is_ge(),
                })
            }
        }
    }

    pub(crate) fn holds_of_flag(&self, flag: bool) -> bool {
        match self.0 {
            Test::Boolean { operator, expected } => operator.holds(flag == expected),
            _ => flag,
        }
    }
}
