//! Arithmetic.

use std::sync::{Arc, LazyLock};

use anyhow::{Result, anyhow, ensure};
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::grounding::{matching, only, texts};
use super::{Arguments, Desk, reading};
use crate::protocol::{Action, Scene};
use crate::search::{self, words};

static NUMBER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[0-9]+(?:,[0-9]{3})*(?:\.[0-9]+)?").expect("a fixed pattern"));
static WRITTEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[(-]*[0-9][0-9.]*(?:[ )]*(?:\*\*|[-+*/^])[ (-]*[0-9][0-9.]*)+\)*").expect("a fixed pattern")
});

/// Work out arithmetic.
#[derive(Deserialize, JsonSchema)]
pub struct Calculate {
    /// With + - * / % ^ ( ) sqrt ln log exp abs round min max pi
    expression: String,
}

impl Arguments for Calculate {
    const NAME: &str = "calculate";
    const READ_ONLY: bool = true;

    fn plan(self, desk: &Arc<Desk>) -> Result<Action> {
        reading(desk, move |_| {
            let mut functions = |name: &str, arguments: Vec<f64>| match (name, &arguments[..]) {
                ("sqrt", [x]) => Some(x.sqrt()),
                ("ln", [x]) => Some(x.ln()),
                ("exp", [x]) => Some(x.exp()),
                ("pi", []) => Some(std::f64::consts::PI),
                ("e", []) => Some(std::f64::consts::E),
                _ => None,
            };
            // fasteval would print to the terminal, and bind a leading minus tighter than a power.
            ensure!(!self.expression.contains("print"), "that is not arithmetic");
            let plain = self.expression.replace("**", "^").replace('×', "*").replace('÷', "/").replace('−', "-");
            let plain = Regex::new(r"(^|[(,])\s*-")?.replace_all(&plain, "${1}0-");
            let value = fasteval::ez_eval(&plain, &mut functions)
                .map_err(|error| anyhow!("that cannot be worked out ({error}); use numbers and + - * / ^ ( )"))?;
            ensure!(value.is_finite(), "the result is not a finite number; check for a division by zero");
            let rounded = if value.abs() > 2f64.powi(53) { "about " } else { "" };
            Ok(format!("{rounded}{}", crate::text::number(value)))
        })
    }

    fn ground(desk: &Desk, scene: &Scene) -> Vec<Value> {
        let numbers =
            |text: &str| NUMBER.find_iter(text).map(|found| found.as_str().replace(',', "")).collect::<Vec<_>>();
        let stated = numbers(&scene.request);
        let written = WRITTEN.find(&scene.request).map(|found| found.as_str()).filter(|sum| numbers(sum) == stated);
        let file = texts(desk, scene).next().filter(|(_, text)| scene.named || stated.is_empty() && !text.is_empty());
        let expression = match (written, file) {
            (Some(sum), _) => only(sum),
            // A list of amounts: each line's last number, of the lines that the request picks if it picks any.
            (None, Some((_, text))) if stated.is_empty() => {
                let terms = search::terms(&scene.request);
                let lines: Vec<_> =
                    text.lines().filter(|line| NUMBER.is_match(line) && !line.starts_with('#')).collect();
                let picked: Vec<_> =
                    lines.iter().copied().filter(|line| terms.iter().any(|term| term.is_in(line))).collect();
                let amounts: Vec<_> = if picked.is_empty() { &lines } else { &picked }
                    .iter()
                    .filter_map(|line| numbers(line).pop())
                    .collect();
                match amounts.join(" + ") {
                    _ if !(2..=200).contains(&amounts.len()) || lines.iter().any(|line| words::says(line, "sum")) => {
                        return Vec::new();
                    }
                    sum if words::says(&scene.request, "average") => only(format!("({sum}) / {}", amounts.len())),
                    sum if words::says(&scene.request, "sum")
                        && (!picked.is_empty() || terms.iter().all(|term| !term.exact)) =>
                    {
                        only(sum)
                    }
                    _ => return Vec::new(),
                }
            }
            (None, _) if stated.is_empty() => return Vec::new(),
            (None, _) => matching(r"(sqrt|[0-9(-])([0-9.+*/^() -]|sqrt){2,100}"),
        };
        vec![json!({ "expression": expression })]
    }
}
