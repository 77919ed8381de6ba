//! The options that take the place of settings for one run.

use clap::{Args, value_parser};

use crate::app::App;
use crate::base::config::{ApprovalMode, Think};

/// What one name stands for.
type Toolsets = Vec<String>;

#[derive(Args, Clone, Default)]
pub struct Overrides {
    /// A catalogue name, NAME:QUANT, OWNER/REPOSITORY, a GGUF file or @PROVIDER
    #[arg(long, short)]
    pub model: Option<String>,
    /// When to ask before an action
    #[arg(long, value_name = "MODE")]
    approvals: Option<ApprovalMode>,
    /// The context window, in tokens
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(256..=16_777_216))]
    ctx: Option<u32>,
    /// How many processor threads to use
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=512))]
    threads: Option<u32>,
    /// The most tokens to generate in a turn
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000_000))]
    max_tokens: Option<u32>,
    /// From 0, always the likeliest word, to 5
    #[arg(long, value_name = "T", value_parser = temperature, allow_negative_numbers = true)]
    temperature: Option<f64>,
    /// Whether a local model thinks before it answers
    #[arg(long, value_name = "WHEN")]
    pub(super) think: Option<Think>,
    /// Change nothing, and answer with a plan
    #[arg(long)]
    pub(super) plan: bool,
    /// Use only this collection of the library
    #[arg(long, value_name = "NAME")]
    collection: Option<String>,
    /// Only talk: use no tools, and read no files but those marked with @
    #[arg(long)]
    no_tools: bool,
    /// Use only these toolsets
    #[arg(long, short, value_name = "A,B", value_delimiter = ',', conflicts_with = "no_tools", value_parser = crate::agent::tools::toolsets_named)]
    toolsets: Vec<Toolsets>,
    /// Split the model across these workers
    #[arg(long, value_name = "HOST:PORT,…", value_delimiter = ',', value_parser = crate::base::config::worker)]
    rpc: Vec<String>,
}

fn temperature(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|value| (0.0..=5.0).contains(value)).ok_or("give a number from 0 to 5")
}

impl Overrides {
    pub fn apply(&self, app: &mut App) {
        let config = &mut app.config;
        config.approvals.mode = self.approvals.unwrap_or(config.approvals.mode);
        config.engine.context = self.ctx.or(config.engine.context);
        config.engine.threads = self.threads.or(config.engine.threads);
        config.agent.max_tokens = self.max_tokens.map_or(config.agent.max_tokens, |tokens| tokens as usize);
        config.agent.think = self.think.unwrap_or(config.agent.think);
        config.sampling.temperature = self.temperature.or(config.sampling.temperature);
        config.library.collection = self.collection.clone().or(config.library.collection.take());
        if self.no_tools || !self.toolsets.is_empty() {
            config.tools.toolsets = Some(self.toolsets.concat());
        }
        if !self.rpc.is_empty() {
            (config.engine.rpc, app.loads_own) = (self.rpc.clone(), true);
        }
    }
}
