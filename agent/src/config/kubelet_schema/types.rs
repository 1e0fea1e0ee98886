//! The types of the tables, as the kubelet reads them.

use serde_json::Value;

use crate::config::require;

type Checked = Result<(), String>;

const SUFFIXES: [(&str, f64); 15] = [
    ("Ki", 1024.0),
    ("Mi", 1_048_576.0),
    ("Gi", 1_073_741_824.0),
    ("Ti", 1_099_511_627_776.0),
    ("Pi", 1_125_899_906_842_624.0),
    ("Ei", 1_152_921_504_606_846_976.0),
    ("n", 1e-9),
    ("u", 1e-6),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("E", 1e18),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Amount {
    Quantity(f64),
    Percent(f64),
}

/// Reads `500m`, `1Gi` or `10%`.
pub fn amount(text: &str) -> Option<Amount> {
    let number = |text: &str| text.parse::<f64>().ok().filter(|number| number.is_finite() && *number >= 0.0);
    if let Some(share) = text.strip_suffix('%') {
        return number(share).filter(|share| *share <= 100.0).map(Amount::Percent);
    }
    let scaled =
        SUFFIXES.iter().find_map(|(suffix, factor)| Some(number(text.strip_suffix(suffix)?)? * factor));
    scaled.or_else(|| number(text)).map(Amount::Quantity)
}

/// Go's form, which has no days and no blanks.
fn is_duration(text: &str) -> bool {
    let text = text.strip_prefix(['-', '+']).unwrap_or(text);
    let is_numeral = |c: char| c.is_ascii_digit() || c == '.';
    let mut units = text.split(is_numeral).filter(|unit| !unit.is_empty());
    let has_form = text.starts_with(is_numeral) && !text.ends_with(is_numeral);
    text == "0"
        || (has_form && units.all(|unit| ["ns", "us", "µs", "μs", "ms", "s", "m", "h"].contains(&unit)))
}

pub fn check_field(kind: &str, value: &Value) -> Checked {
    match (kind, value) {
        ("any", _)
        | ("switch", Value::Bool(_))
        | ("number", Value::Number(_))
        | ("list", Value::Array(_)) => Ok(()),
        ("switch", _) => Err("write true or false, without quotes".to_owned()),
        ("texts", _) => require(
            value.as_array().is_some_and(|items| items.iter().all(Value::is_string)),
            "write a list of texts, in [ ]",
        ),
        ("list", _) => Err("write a list, in [ ]".to_owned()),
        // YAML's 1e6 and 110.0 reach the kubelet as whole numbers.
        ("count" | "int32" | "int64", Value::Number(number)) => check_text(
            kind,
            &number
                .as_i64()
                .map_or_else(|| number.as_f64().unwrap_or(0.5).to_string(), |whole| whole.to_string()),
        ),
        ("count" | "int32" | "int64" | "number", _) => {
            Err("write a number, without quotes or a unit".to_owned())
        }
        (_, Value::String(text)) if text.is_empty() && kind != "duration" => Ok(()),
        (_, Value::String(text)) => check_text(kind, text),
        ("text", _) => Err("write text; try quotes".to_owned()),
        _ => check_text(kind, "?"),
    }
}

pub fn check_flag(kind: &str, value: Option<&str>) -> Checked {
    let Some(value) = value else { return require(kind == "switch", "it needs = and a value") };
    let Some(pair) = kind.strip_prefix('*') else { return check_text(kind, value) };
    let (sign, kind) = pair.split_at(1);
    value.split(',').filter(|pair| !pair.is_empty()).try_for_each(|pair| {
        check_text(kind, pair.split_once(sign).ok_or(format!("write each entry as name{sign}value"))?.1)
    })
}

fn check_text(kind: &str, text: &str) -> Checked {
    let is_quantity = matches!(amount(text), Some(Amount::Quantity(_)));
    match kind {
        // A placeholder has yet to be filled in.
        _ if text.contains('{') => Ok(()),
        "switch" => require(
            ["1", "0", "t", "f", "true", "false"].contains(&&*text.to_lowercase()),
            "write true or false",
        ),
        "count" => require(text.parse::<i32>().is_ok_and(|count| count >= 0), "write a whole number from 0"),
        "int32" => require(text.parse::<i32>().is_ok(), "write a whole number below 2147483648"),
        "int64" => require(text.parse::<i64>().is_ok(), "write a whole number"),
        "duration" => require(is_duration(text), "write a time in h, m, s or ms, such as 90s or 1h30m"),
        "quantity" => require(is_quantity, &quantity_fix(text, "")),
        "threshold" => require(amount(text).is_some(), &quantity_fix(text, ", or a share such as 10%")),
        _ if kind.contains('|') => require(
            text.is_empty() || kind.split('|').any(|word| word == text),
            &format!("write one of {}", kind.replace('|', ", ")),
        ),
        _ => Ok(()),
    }
}

fn quantity_fix(text: &str, also: &str) -> String {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = unit.trim().to_uppercase();
    let near = unit.get(..1).filter(|first| "KMGTP".contains(first) && unit.len() <= 3 && !number.is_empty());
    let guess = near.map(|first| format!("; did you mean {number}{first}i?")).unwrap_or_default();
    format!("write a quantity such as 500m or 1Gi{also}{guess}")
}
