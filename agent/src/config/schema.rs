//! The JSON Schema of a config document, for editors. `config validate` checks more.

use serde_json::{Map, Value, json};

use super::key::{Key, Shape};
use super::roles::CONDITIONS;

pub fn schema() -> Value {
    let choices = json!({"type": ["string", "number", "array"], "items": {"type": ["string", "number"]}});
    let conditions = CONDITIONS.iter().map(|name| ((*name).to_owned(), choices.clone()));
    let mut conditions = object(conditions.collect());
    conditions["description"] = "The machines that get this role: every condition must hold".into();
    conditions["minProperties"] = 1.into();
    let mut role =
        object(properties(|key| key.in_roles, |key| json!({"$ref": format!("#/properties/{}", key.name)})));
    role["properties"]["match"] = conditions;
    role["type"] = json!(["object", "null"]);

    let mut schema = object(properties(|_| true, property));
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["title"] = "Muster config".into();
    schema["$defs"] = json!({"role": role});
    schema
}

fn object(properties: Map<String, Value>) -> Value {
    json!({"type": "object", "properties": properties, "additionalProperties": false})
}

fn properties(wanted: fn(&Key) -> bool, describe: fn(&Key) -> Value) -> Map<String, Value> {
    Key::all().filter(|key| wanted(key)).map(|key| (key.name.to_owned(), describe(key))).collect()
}

fn property(key: &Key) -> Value {
    let mut property = match key.shape {
        _ if key.name == "version" => json!({"const": 1}),
        Shape::Text if key.takes_list => json!({"type": ["string", "array"], "items": {"type": "string"}}),
        Shape::Text => json!({"type": "string"}),
        Shape::Choice(words) => json!({"enum": words}),
        Shape::Switch => json!({"type": "boolean"}),
        Shape::List(_) => json!({
            "type": if key.takes_map { json!(["string", "array", "object"]) } else { json!(["string", "array"]) },
            "items": {"type": if key.object.is_some() { json!(["string", "object"]) } else { json!("string") }},
        }),
        Shape::Labels => json!({
            "type": ["object", "array", "string"],
            "additionalProperties": {"type": ["string", "number", "boolean", "null"]},
            "items": {"type": "string"},
        }),
        Shape::Tree if key.name == "proxy" => json!({"type": ["object", "string"]}),
        Shape::Tree => json!({"type": "object"}),
        Shape::Roles => json!({"type": "object", "additionalProperties": {"$ref": "#/$defs/role"}}),
    };
    property["description"] = key.help.into();
    property
}
