//! Closed vocabularies: enums whose wire spelling is also how they print and parse.

/// Declares an enum with `ALL`, `as_str`, `Display`, `FromStr` and serde, from one list of spellings.
macro_rules! vocabulary {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[allow(unreachable_pub, reason = "some vocabularies are private to a contract")]
        pub enum $name {
            $(#[doc = concat!("`", $text, "`.")] $(#[$variant_meta])* #[serde(rename = $text)] $variant,)+
        }

        #[allow(dead_code, unreachable_pub, reason = "some vocabularies are private to a contract")]
        impl $name {
            /// Every value, in the order of declaration.
            pub const ALL: &'static [Self] = &[$(Self::$variant),+];

            /// The wire spelling.
            pub const fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text,)+ }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::InvalidId;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                match text {
                    $($text => Ok(Self::$variant),)+
                    _ => Err($crate::InvalidId::new(text, "known value", concat!("use one of:", $(" `", $text, "`"),+))),
                }
            }
        }
    };
}

pub(crate) use vocabulary;
