//! Gives each variable its value, and puts the values where `${name}` stands.

use std::collections::HashMap;

use std::sync::Arc;

use plumbline_contracts::Fix;

use crate::limits::{Budget, Limit};
use crate::placeholder::{tokens, whole};
use crate::report::{Reporter, code, one_of, quoted};
use crate::tree::{Entry, Meaning, Node, Span, Substitution, Value};
use crate::{conform, yaml};

/// Values from outside a file.
#[derive(Clone, Copy)]
pub(crate) enum Given<'a> {
    /// Untyped text, as from a command line.
    Arguments(&'a [(String, String)]),
    /// The `parameters` of the import that names this file.
    Parameters(&'a [Entry]),
}

#[derive(Clone, Copy, PartialEq)]
enum Type {
    String,
    Integer,
    Boolean,
    Number,
}

#[derive(Clone)]
enum Binding {
    /// The value as it prints inside longer text, and what it means when it stands alone.
    Value(Arc<str>, Meaning),
    Unset,
    /// An error has been reported.
    Broken,
}

struct Variable {
    binding: Binding,
    allowed: Arc<[Node]>,
}

/// The variables of one file.
pub(crate) struct Variables<'a> {
    declarations: &'a Node,
    by_name: HashMap<&'a str, Variable>,
}

impl<'a> Variables<'a> {
    pub(crate) fn bind(declarations: &'a Node, given: Given<'_>, report: &mut Reporter) -> Self {
        let mut supplied = supplied(given, declarations, report);
        let by_name = declarations.entries().iter().map(|declaration| {
            let value = supplied.remove(&*declaration.key);
            (&*declaration.key, bind(declaration, value, report))
        });
        Self { declarations, by_name: by_name.collect() }
    }

    pub(crate) fn substitute(
        &self,
        node: &mut Node,
        budget: &mut Budget,
        report: &mut Reporter,
    ) -> Result<(), (Limit, Span)> {
        match &mut node.value {
            Value::List(items) => {
                items.iter_mut().try_for_each(|item| self.substitute(item, budget, report))
            }
            Value::Map(entries) => entries
                .iter_mut()
                .try_for_each(|entry| self.substitute(&mut entry.node, budget, report)),
            Value::Scalar(text, Meaning::Text) if tokens(text).next().is_some() => {
                let typed = text.clone();
                node.value = self.expand(&typed, node.span, budget, report)?;
                let variable = whole(&typed).and_then(|name| self.by_name.get(name));
                let allowed = variable.map(|v| v.allowed.clone()).unwrap_or_default();
                node.substitution = Some(Arc::new(Substitution { typed, allowed }));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn expand(
        &self,
        text: &str,
        span: Span,
        budget: &mut Budget,
        report: &mut Reporter,
    ) -> Result<Value, (Limit, Span)> {
        let mut expanded = String::new();
        let mut copied = 0;
        let mut complete = true;
        for (range, name) in tokens(text) {
            let Some((value, meaning)) = self.value(name, span, report) else {
                complete = false;
                continue;
            };
            budget.expand(0, value.len()).map_err(|limit| (limit, span))?;
            if range.len() == text.len() {
                return Ok(Value::Scalar(value.clone(), meaning));
            }
            expanded.push_str(&text[copied..range.start]);
            expanded.push_str(value);
            copied = range.end;
        }
        expanded.push_str(&text[copied..]);
        Ok(if complete { Value::Scalar(expanded.into(), Meaning::Text) } else { Value::Invalid })
    }

    fn value(&self, name: &str, span: Span, report: &mut Reporter) -> Option<(&Arc<str>, Meaning)> {
        match self.by_name.get(name).map(|variable| &variable.binding) {
            Some(Binding::Value(text, meaning)) => return Some((text, *meaning)),
            Some(Binding::Broken) => {}
            Some(Binding::Unset) => no_value(name, span, report),
            None if self.declarations.is_invalid() || report.is_full() => {}
            None => {
                let message =
                    format!("the variable {} is not declared", report.quote_text(name, span));
                let otherwise =
                    "declare it under `variables`; in a script, write `$name` without braces";
                let hint = report.suggest(name, names(self.declarations), otherwise);
                report.error(code::VARIABLE, span, message, hint);
            }
        }
        None
    }
}

fn names(declarations: &Node) -> impl Iterator<Item = &str> {
    declarations.entries().iter().map(|entry| &*entry.key)
}

fn no_value(name: &str, span: Span, report: &mut Reporter) {
    let message = format!("the variable {} has no value", quoted(name));
    if span.file == 0 || report.sources.block_file == Some(span.file as usize) {
        let hint = "supply a value for it, or give it a `default`";
        report.fixable(code::VARIABLE, span, message, hint, Fix::SetVariable(name.to_owned()));
    } else {
        let hint = "set it in the import's `parameters`, or give it a `default`";
        report.error(code::VARIABLE, span, message, hint);
    }
}

/// One value from outside.
#[derive(Clone, Copy)]
enum Supplied<'a> {
    Argument(&'a str),
    Parameter(&'a Node),
}

fn supplied<'a>(
    given: Given<'a>,
    declarations: &Node,
    report: &mut Reporter,
) -> HashMap<&'a str, Supplied<'a>> {
    let values: Vec<(&str, Span, Supplied<'_>)> = match given {
        Given::Arguments(arguments) => arguments
            .iter()
            .map(|(name, text)| (name.as_str(), declarations.span, Supplied::Argument(text)))
            .collect(),
        Given::Parameters(entries) => entries
            .iter()
            .map(|entry| (&*entry.key, entry.key_span, Supplied::Parameter(&entry.node)))
            .collect(),
    };
    let declared: std::collections::HashSet<&str> = names(declarations).collect();
    for (name, span, _) in &values {
        if !declared.contains(name) && !declarations.is_invalid() {
            let message = format!("a value is given for {}, which is not a variable", quoted(name));
            let otherwise = if declared.is_empty() {
                "the file declares no `variables`".into()
            } else {
                format!("choose from {}", one_of(names(declarations)))
            };
            let hint = report.suggest(name, names(declarations), otherwise);
            report.error(code::VARIABLE, *span, message, hint);
        }
    }
    values.into_iter().map(|(name, _, value)| (name, value)).collect()
}

fn bind(declaration: &Entry, supplied: Option<Supplied<'_>>, report: &mut Reporter) -> Variable {
    let name = &*declaration.key;
    let fields = &declaration.node;
    let kind = match Type::of(fields) {
        Some(kind) if !fields.has_errors() => kind,
        _ => return Variable { binding: Binding::Broken, allowed: Arc::default() },
    };
    let allowed: Arc<[Node]> =
        fields.items_of("allowed_values").iter().map(|v| kind.check(v, name, report)).collect();
    let check = |value: &Node, report: &mut Reporter| {
        let value = kind.check(value, name, report);
        check_allowed(value, &allowed, name, report)
    };
    let default = fields.get("default").filter(|value| !value.is_null());
    if let Some(nested) = default.filter(|d| d.text().is_some_and(|t| tokens(t).next().is_some())) {
        let message = "a default cannot use another variable";
        report.error(code::VARIABLE, nested.span, message, "write the value out");
    }
    let default = default.map(|value| check(value, report));
    let binding = match supplied {
        Some(Supplied::Parameter(value)) => check(value, report),
        Some(Supplied::Argument(text)) => check(&kind.parse(text, declaration), report),
        None => default.unwrap_or(Binding::Unset),
    };
    let required = fields.get("required").and_then(Node::meaning) == Some(Meaning::Bool(true));
    if required && matches!(binding, Binding::Unset) {
        no_value(name, declaration.key_span, report);
        return Variable { binding: Binding::Broken, allowed };
    }
    Variable { binding, allowed }
}

fn check_allowed(value: Node, allowed: &[Node], name: &str, report: &mut Reporter) -> Binding {
    let Value::Scalar(text, meaning) = &value.value else { return Binding::Broken };
    let is_same = |other: &Node| match (number(*meaning), other.meaning().and_then(number)) {
        (Some(left), Some(right)) => left == right,
        _ => other.typed() == Some(text) || other.is_invalid(),
    };
    if allowed.is_empty() || allowed.iter().any(is_same) {
        return Binding::Value(text.clone(), *meaning);
    }
    let hint = if allowed.iter().any(|value| report.sources.is_hidden(value.span)) {
        "use one of them".into()
    } else {
        format!("use {}", one_of(allowed.iter().filter_map(Node::typed)))
    };
    let message = format!("the value for {} is not one of its `allowed_values`", quoted(name));
    report.error(code::VARIABLE, value.span, message, hint);
    Binding::Broken
}

fn number(meaning: Meaning) -> Option<f64> {
    match meaning {
        Meaning::Integer(integer) => Some(integer as f64),
        Meaning::Float(float) => Some(float),
        _ => None,
    }
}

impl Type {
    fn of(declaration: &Node) -> Option<Self> {
        Some(match declaration.text_of("type")? {
            "integer" => Self::Integer,
            "boolean" => Self::Boolean,
            "number" => Self::Number,
            _ => Self::String,
        })
    }

    /// Reads an argument, which has no YAML round it to say what it is.
    fn parse(self, text: &str, declaration: &Entry) -> Node {
        let meaning = match self {
            Self::String => Meaning::Text,
            Self::Boolean => conform::flag(text).map_or(Meaning::Text, Meaning::Bool),
            Self::Integer | Self::Number => yaml::meaning(text.trim()),
        };
        Node::new(Value::Scalar(text.into(), meaning), declaration.key_span)
    }

    /// The value with its text as RAES prints it, or an invalid node.
    fn check(self, value: &Node, name: &str, report: &mut Reporter) -> Node {
        let Value::Scalar(text, meaning) = &value.value else { return value.clone() };
        let scalar =
            |text: String, meaning| Node::new(Value::Scalar(text.into(), meaning), value.span);
        let wanted = match (self, *meaning) {
            (Self::String, Meaning::Text) => return value.clone(),
            (Self::String, Meaning::Null) => "text",
            (Self::String, _) => {
                let message =
                    format!("{} is a string, and RAES refuses this unquoted", quoted(name));
                let hint = "it is kept as typed; put quotes round it";
                report.warn(code::SPELLING, value.span, message, hint);
                return scalar(text.to_string(), Meaning::Text);
            }
            (Self::Boolean, Meaning::Bool(flag)) => {
                return scalar(if flag { "True" } else { "False" }.into(), *meaning);
            }
            (Self::Integer | Self::Number, Meaning::Integer(integer)) => {
                return scalar(integer.to_string(), *meaning);
            }
            (Self::Number, Meaning::Float(float)) => return scalar(python_float(float), *meaning),
            (Self::Integer, _) => "an integer",
            (Self::Boolean, _) => "`true` or `false`",
            (Self::Number, _) => "a number",
        };
        let message = format!("the value for {} is not {wanted}", quoted(name));
        let hint = "correct the value, or the variable's `type`";
        report.error(code::VARIABLE, value.span, message, hint);
        Node::new(Value::Invalid, value.span)
    }
}

/// Python and Rust differ only in the exponent, which Python signs and pads.
fn python_float(float: f64) -> String {
    let text = format!("{float:?}");
    let Some((digits, exponent)) = text.split_once('e') else { return text };
    match exponent.strip_prefix('-') {
        Some(exponent) => format!("{digits}e-{exponent:0>2}"),
        None => format!("{digits}e+{exponent:0>2}"),
    }
}
