//! Migrating the steps of stored skills that name a tool which is gone.

use serde_json::{Map, Value};

use super::template::shown;

/// Templates stay as they are: their values are quoted when the step runs.
fn quoted(text: &str, quote: char) -> String {
    let (mut whole, mut from) = (String::from(quote), 0);
    for tag in super::template::tags(text).chain([&text[text.len()..]]) {
        let at = tag.as_ptr().addr() - text.as_ptr().addr();
        whole += &(text[from..at].replace(quote, &format!("{quote}{quote}")) + tag);
        from = at + tag.len();
    }
    format!("{whole}{quote}")
}

/// Conditions such as `city = Oslo`. Several `=` on one column mean any of them.
fn conditions(given: &[String]) -> Vec<String> {
    let mut groups: Vec<(Option<&str>, Vec<String>)> = Vec::new();
    for condition in given {
        let cuts =
            [" != ", " >= ", " <= ", " = ", " > ", " < ", " has "].map(|sign| (condition.split_once(sign), sign));
        let cut = cuts.into_iter().filter_map(|(cut, sign)| Some((cut?, sign))).min_by_key(|((name, _), _)| name.len());
        let ((name, value), sign) = cut.unwrap_or(((condition, ""), " = "));
        let (column, key) = (quoted(name.trim(), '"'), Some(name).filter(|_| sign == " = "));
        let test = match sign {
            " has " => format!("{column} LIKE {}", quoted(&format!("%{}%", value.trim()), '\'')),
            _ => format!("{column}{sign}{}", quoted(value.trim(), '\'')),
        };
        match groups.iter_mut().find(|(own, _)| key.is_some() && *own == key) {
            Some((_, tests)) => tests.push(test),
            None => groups.push((key, vec![test])),
        }
    }
    groups.into_iter().map(|(_, tests)| format!("({})", tests.join(" OR "))).collect()
}

/// The input of `sql` for that of `query_csv`.
pub fn query(old: &Map<String, Value>) -> Map<String, Value> {
    let get = |key: &str| old.get(key).map(shown).filter(|text| !text.is_empty());
    let given: Vec<_> = match old.get("where") {
        Some(Value::Array(all)) => all.iter().map(shown).collect(),
        _ => get("where").into_iter().collect(),
    };
    let tests = conditions(&given).join(" AND ");
    let (filter, scope) = match given.is_empty() {
        true => Default::default(),
        false => (format!(" WHERE {tests}"), format!(" where {}", given.join(" and "))),
    };
    let from = format!("FROM {}{filter}", quoted(&get("path").unwrap_or_default(), '"'));
    let (name, by) = (get("column"), get("by").map(|by| quoted(&by, '"')));
    let written = |operation: &str| {
        let column = name.as_ref().filter(|_| operation != "count").map(|name| quoted(name, '"'));
        let (function, word) = match operation {
            "average" => ("AVG", "average"),
            "max" if by.is_none() => ("MAX", "highest"),
            "min" if by.is_none() => ("MIN", "lowest"),
            _ => ("SUM", "total"),
        };
        let value = column.as_ref().map_or("COUNT(*)".into(), |column| format!("{function}({column})"));
        let label =
            name.as_ref().filter(|_| column.is_some()).map_or("number of rows".into(), |name| format!("{word} {name}"));
        let label = quoted(&format!("The {label}{scope}"), '"');
        let order = if operation == "max" { "DESC" } else { "ASC" };
        match (&by, operation) {
            (None, "max" | "min") => format!("SELECT *, {value} AS {label} {from}"),
            (None, _) => format!("SELECT {value} AS {label} {from}"),
            (Some(by), "max" | "min") => {
                format!("SELECT {by}, {value} AS {label} {from} GROUP BY 1 ORDER BY 2 {order} LIMIT 1")
            }
            (Some(by), _) => format!("SELECT {by}, {value} AS {label} {from} GROUP BY 1"),
        }
    };
    let operation = get("operation").unwrap_or_default();
    let query = match operation.trim().strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")) {
        Some(chosen) => ["sum", "average", "count", "max", "min"]
            .map(|own| format!("{{% if ({chosen}) == '{own}' %}}{}{{% endif %}}", written(own)))
            .concat(),
        None => written(&operation),
    };
    Map::from_iter([("query".to_owned(), query.into())])
}
