//! Arithmetic.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Arguments, ToolContext, reading};
use crate::base::protocol::Action;

/// Work out arithmetic.
#[derive(Deserialize, JsonSchema)]
pub struct Calculate {
    expression: String,
}

impl Arguments for Calculate {
    const NAME: &str = "calculate";
    const READ_ONLY: bool = true;

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        reading(cx, move |_| {
            let mut functions = |name: &str, arguments: Vec<f64>| match (name, &arguments[..]) {
                ("sqrt", [x]) => Some(x.sqrt()),
                ("ln", [x]) => Some(x.ln()),
                ("exp", [x]) => Some(x.exp()),
                ("sum", all) => Some(all.iter().sum()),
                ("pi", []) => Some(std::f64::consts::PI),
                ("e", []) => Some(std::f64::consts::E),
                _ => None,
            };
            // fasteval would print to the terminal, and bind a leading minus tighter than a power.
            ensure!(!self.expression.contains("print"), "that is not arithmetic");
            let plain = self.expression.replace("**", "^").replace('×', "*").replace('÷', "/").replace('−', "-");
            let plain = Regex::new(r"(^|[(,])\s*-")?.replace_all(&plain, "${1}0-");
            let value = fasteval::ez_eval(&plain, &mut functions)
                .map_err(|error| anyhow!("that cannot be worked out ({error}); use numbers, + - * / % ^ ( ) and sqrt ln log exp abs round min max pi"))?;
            ensure!(value.is_finite(), "the result is not a finite number; check for a division by zero");
            let rounded = if value.abs() > 2f64.powi(53) { "about " } else { "" };
            Ok(format!("{rounded}{}", crate::base::text::number(value)))
        })
    }
}
