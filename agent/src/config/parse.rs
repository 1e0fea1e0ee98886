//! Makes a tree of what the YAML library reads. Aliases, merges and limits are the library's work.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Spanned};

use super::tree::{Map, Node, Origin, Value};
use crate::model::yaml;

/// The one document of a file; null if it has none.
pub fn parse(bytes: &[u8], source: &Origin) -> Result<Node, String> {
    let mut documents = parse_all(bytes, source)?.into_iter();
    match (documents.next(), documents.next()) {
        (_, Some(second)) => Err(format!("{}: a second document begins; remove the ---", second.origin)),
        (first, None) => Ok(first.unwrap_or_else(|| Node::new(source, Value::Null))),
    }
}

/// Every document that is not empty.
pub fn parse_all(bytes: &[u8], source: &Origin) -> Result<Vec<Node>, String> {
    let text = yaml::decode(bytes).map_err(|cause| format!("{source}: {cause}"))?;
    let mut options = yaml::options();
    options.strict_booleans = false;
    options.reject_unsupported_tags = true;
    // A serial number may look like 12e3456.
    options.non_finite_float_policy = NonFiniteFloatPolicy::PassThrough;
    // The library would take the keys 1.1 and 1.10 for one, and not say where the first is.
    options.duplicate_keys = DuplicateKeyPolicy::PassThrough;
    let documents: Vec<_> =
        serde_saphyr::from_str_multiple_with_options(&text, options).map_err(|error| {
            let (line, cause) = yaml::explain(&error, &text);
            format!("{}: {cause}", Origin { line, ..source.clone() })
        })?;
    documents.into_iter().map(|document| node(document, &text, source)).collect()
}

fn node(parsed: Spanned<Parsed>, text: &str, source: &Origin) -> Result<Node, String> {
    let node = |parsed| node(parsed, text, source);
    let value = match parsed.value {
        Parsed::Null => Value::Null,
        Parsed::Text(text) => Value::Text(text),
        Parsed::Typed => {
            let span = parsed.defined.span();
            let (start, length) = (span.byte_offset().unwrap_or(0), span.byte_len().unwrap_or(0));
            let spelling = text.get(start as usize..(start + length) as usize).unwrap_or_default();
            // As in `!!int "5"`.
            Value::Bare(spelling.trim_matches(['"', '\'']).to_owned())
        }
        Parsed::List(items) => Value::List(items.into_iter().map(node).collect::<Result<_, _>>()?),
        Parsed::Map(entries) => {
            let mut map = Map::new();
            for (key, value) in entries {
                let key = node(key)?;
                let at = &key.origin;
                let Some(name) = key.text() else {
                    return Err(format!("{at}: a key must be text; is a {{{{ template }}}} left unfilled?"));
                };
                if let Some(first) = map.insert(name.to_owned(), Node::new(at, node(value)?.value)) {
                    let first = first.origin;
                    return Err(format!("{at}: this key is given twice, first at {first}; keep one"));
                }
            }
            Value::Map(map)
        }
    };
    Ok(Node { origin: Origin { line: Some(parsed.defined.line() as usize), ..source.clone() }, value })
}

enum Parsed {
    Null,
    /// A number or boolean. Serde does not pass on its spelling, so that is taken from the file.
    Typed,
    Text(String),
    List(Vec<Spanned<Parsed>>),
    Map(Vec<(Spanned<Parsed>, Spanned<Parsed>)>),
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

macro_rules! typed {
    ($($visit:ident: $kind:ty),*) => {
        $(fn $visit<E>(self, _: $kind) -> Result<Parsed, E> { Ok(Parsed::Typed) })*
    };
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Parsed;

    typed!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Parsed, E> {
        Ok(Parsed::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Parsed, E> {
        Ok(Parsed::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Parsed::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Parsed::Map)
    }
}
