//! Statements, values and rows, as both databases take and give them.

use plumbline_contracts::{Digest, OperationId, RangeName, StateId};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

/// A value on its way to or from the database. PostgreSQL wants to know the type of a null too.
#[derive(Clone, Debug)]
pub(crate) enum Value {
    Int(Option<i64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
}

macro_rules! values {
    ($($kind:ty: |$it:ident| $value:expr;)*) => {$(
        impl From<$kind> for Value {
            fn from($it: $kind) -> Self {
                $value
            }
        }
    )*};
}

values! {
    i64: |it| Self::Int(Some(it));
    u32: |it| Self::Int(Some(it.into()));
    // No count or size comes near the bound.
    u64: |it| Self::Int(Some(it.try_into().unwrap_or(i64::MAX)));
    Option<u64>: |it| it.map_or(Self::Int(None), Self::from);
    bool: |it| Self::Int(Some(it.into()));
    String: |it| Self::Text(Some(it));
    &str: |it| Self::Text(Some(it.to_owned()));
    Option<String>: |it| Self::Text(it);
    Option<&str>: |it| Self::Text(it.map(str::to_owned));
    &[u8]: |it| Self::Bytes(Some(it.to_vec()));
    &RangeName: |it| it.as_str().into();
    &StateId: |it| it.as_str().into();
    &OperationId: |it| it.as_str().into();
    &Digest: |it| it.as_str().into();
}

pub(crate) fn json(value: &(impl Serialize + ?Sized)) -> Result<String> {
    Ok(serde_json::to_string(value)?)
}

/// One statement, with the values of `$1`, `$2` and so on.
pub(crate) struct Query {
    pub(crate) sql: String,
    pub(crate) values: Vec<Value>,
}

/// `sql` holds nothing that came from outside: that is bound.
pub(crate) fn query(sql: impl Into<String>) -> Query {
    Query { sql: sql.into(), values: Vec::new() }
}

impl Query {
    pub(crate) fn bind(mut self, value: impl Into<Value>) -> Self {
        self.values.push(value.into());
        self
    }
}

/// Values by the names of their columns.
pub(crate) struct Row(pub(crate) Vec<(String, Value)>);

impl Row {
    fn value(&self, name: &str) -> Result<&Value> {
        let found = self.0.iter().find(|(column, _)| column == name);
        found.map(|(_, value)| value).ok_or_else(|| Error::unreadable(name, "there is none"))
    }

    pub(crate) fn count(&self, name: &str) -> Result<u64> {
        match self.value(name)? {
            Value::Int(Some(it)) => {
                u64::try_from(*it).map_err(|cause| Error::unreadable(name, cause))
            }
            _ => Err(Error::unreadable(name, "it is not a number")),
        }
    }

    pub(crate) fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.count(name)? != 0)
    }

    pub(crate) fn bytes(&self, name: &str) -> Result<Vec<u8>> {
        match self.value(name)? {
            Value::Bytes(Some(it)) => Ok(it.clone()),
            _ => Err(Error::unreadable(name, "it is not bytes")),
        }
    }

    pub(crate) fn optional_text(&self, name: &str) -> Result<Option<&str>> {
        match self.value(name)? {
            Value::Text(it) => Ok(it.as_deref()),
            _ => Err(Error::unreadable(name, "it is not text")),
        }
    }

    /// Text, as a name, an id or a digest.
    pub(crate) fn parsed<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_value(self.optional_text(name)?.into())
            .map_err(|it| Error::unreadable(name, it))
    }

    /// Text that holds JSON. SQL's null is JSON's.
    pub(crate) fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let text = self.optional_text(name)?.unwrap_or("null");
        serde_json::from_str(text).map_err(|cause| Error::unreadable(name, cause))
    }
}
