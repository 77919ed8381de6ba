//! Settings: `config.toml`, and where a profile's files are.

mod draft;
mod file;
mod paths;
mod server;
mod terminal;
mod trust;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub use draft::overwrite;
pub use file::{edit, read, replace, set, set_all};
pub use paths::{Paths, expand_home, private_file, private_folder, real_path};
pub use server::{PLATFORMS, Platform, Server};
pub use terminal::{Backend, Terminal};
pub use trust::{
    ApprovalMode, Approvals, Fallback, KeySource, MemoryProvider, Network, Provider, ProviderKind, SearchEngine, Undo,
    Web,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub model: Option<String>,
    pub approvals: Approvals,
    pub undo: Undo,
    pub network: Network,
    pub providers: BTreeMap<String, Provider>,
    pub fallback: Fallback,
    pub agent: Agent,
    pub tools: Tools,
    pub terminal: Terminal,
    pub memory: Memory,
    pub library: Library,
    pub web: Web,
    pub senses: Senses,
    pub skills: Skills,
    pub compression: Compression,
    pub engine: Engine,
    pub sampling: Sampling,
    pub server: Server,
    pub gateway: BTreeMap<String, Platform>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Memory {
    pub enabled: bool,
    pub embedder: Option<String>,
    pub nudge_interval: usize,
    pub memory_char_limit: usize,
    pub user_char_limit: usize,
    pub provider: Option<MemoryProvider>,
    pub provider_url: Option<String>,
    /// The name under which the owner's turns are kept there.
    pub provider_user: Option<String>,
    pub provider_timeout_seconds: f64,
    pub api_key: Option<String>,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            enabled: true,
            embedder: None,
            nudge_interval: 1,
            memory_char_limit: 2200,
            user_char_limit: 1375,
            provider: None,
            provider_url: None,
            provider_user: None,
            provider_timeout_seconds: 2.0,
            api_key: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Library {
    /// Whether questions are put to it.
    pub enabled: bool,
    pub collection: Option<String>,
    pub rerank: bool,
    pub timeout_seconds: u64,
}

impl Default for Library {
    fn default() -> Self {
        Self { enabled: true, collection: None, rerank: true, timeout_seconds: 120 }
    }
}

/// The models that see, hear and speak. An unset one is the catalogue's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Senses {
    pub sight: Option<String>,
    pub hearing: Option<String>,
    pub voice: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Skills {
    /// Whether requests are routed to them.
    pub enabled: bool,
    pub learn: bool,
    pub threshold: f64,
}

impl Default for Skills {
    fn default() -> Self {
        Self { enabled: true, learn: true, threshold: 0.28 }
    }
}

/// A rule that is set to zero is off.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Compression {
    pub threshold: f64,
    pub remove_tool_outputs: bool,
    pub truncate_long_messages: usize,
    pub remove_old_messages: usize,
    pub model: Option<String>,
}

impl Default for Compression {
    fn default() -> Self {
        Self {
            threshold: 0.5,
            remove_tool_outputs: true,
            truncate_long_messages: 500,
            remove_old_messages: 10,
            model: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    pub max_steps: usize,
    pub max_tokens: usize,
    pub think: Think,
    pub thinking_tokens: usize,
    /// The context providers and checks that are turned off.
    pub without: Vec<String>,
}

impl Default for Agent {
    fn default() -> Self {
        Self { max_steps: 20, max_tokens: 8192, think: Think::Auto, thinking_tokens: 1024, without: Vec::new() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tools {
    pub toolsets: Option<Vec<String>>,
    pub allow: Option<Vec<String>>,
    pub timeout_seconds: u64,
    pub sandbox: bool,
}

impl Default for Tools {
    fn default() -> Self {
        Self { toolsets: None, allow: None, timeout_seconds: 120, sandbox: true }
    }
}

/// An unset option is chosen for the model and the machine.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Engine {
    pub context: Option<u32>,
    pub threads: Option<u32>,
    pub batch: Option<u32>,
    pub gpu_layers: Option<u32>,
    pub cpu_moe: Option<u32>,
    pub main_gpu: u16,
    pub split_mode: SplitMode,
    pub tensor_split: Vec<f32>,
    /// Workers, each as HOST:PORT.
    pub rpc: Vec<String>,
    pub flash_attention: Option<bool>,
    pub cache_type_k: CacheType,
    pub cache_type_v: CacheType,
    pub rope_scaling: Option<RopeScaling>,
    pub rope_scale: Option<f32>,
    pub rope_freq_base: Option<f32>,
    pub yarn_original_context: Option<u32>,
    pub mmap: bool,
    pub mlock: bool,
    pub repack: bool,
    pub kernels: Kernels,
    pub sequences: u32,
    pub speculate: bool,
    pub draft_model: Option<String>,
    pub draft_head: bool,
    pub batch_forced: bool,
    pub dialect: Option<DialectName>,
    pub disk_cache_mb: u64,
}

impl Default for Engine {
    fn default() -> Self {
        Self {
            context: None,
            threads: None,
            batch: None,
            gpu_layers: None,
            cpu_moe: None,
            main_gpu: 0,
            split_mode: SplitMode::Layer,
            tensor_split: Vec::new(),
            rpc: Vec::new(),
            flash_attention: None,
            cache_type_k: CacheType::F16,
            cache_type_v: CacheType::F16,
            rope_scaling: None,
            rope_scale: None,
            rope_freq_base: None,
            yarn_original_context: None,
            mmap: true,
            mlock: false,
            repack: true,
            kernels: Kernels::Auto,
            sequences: 4,
            speculate: true,
            draft_model: None,
            draft_head: true,
            batch_forced: true,
            dialect: None,
            disk_cache_mb: 4096,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kernels {
    Auto,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SplitMode {
    None,
    Layer,
    Row,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RopeScaling {
    None,
    Linear,
    Yarn,
}

/// Only types that pass the recall test in `engine::tests` are offered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum CacheType {
    F32,
    #[default]
    F16,
    Bf16,
    #[value(name = "q8_0")]
    Q8_0,
}

impl CacheType {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn bytes_per_value(self) -> f64 {
        match self {
            Self::F32 => 4.0,
            Self::F16 | Self::Bf16 => 2.0,
            Self::Q8_0 => 34.0 / 32.0,
        }
    }

    pub fn is_quantized(self) -> bool {
        self.bytes_per_value() < 2.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DialectName {
    Guided,
    /// The form that the model's chat template has. A stored setting may name a family of templates instead.
    #[serde(alias = "hermes", alias = "qwen-xml", alias = "llama3", alias = "gemma4", alias = "harmony")]
    #[serde(alias = "mistral-nemo", alias = "mistral-small", alias = "ministral")]
    Template,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Think {
    Off,
    /// On a GPU, for a model whose makers have it think
    #[default]
    Auto,
    On,
}

impl Think {
    pub fn choice(self) -> Option<bool> {
        (self != Self::Auto).then_some(self == Self::On)
    }
}

/// An unset option takes the model's default from the catalogue.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sampling {
    pub temperature: Option<f64>,
    pub top_k: Option<u16>,
    pub top_p: Option<f64>,
    pub min_p: Option<f64>,
    pub repeat_penalty: Option<f64>,
    pub presence_penalty: Option<f64>,
    pub seed: Option<u32>,
}

impl Sampling {
    pub fn or(self, other: Self) -> Self {
        Self {
            temperature: self.temperature.or(other.temperature),
            top_k: self.top_k.or(other.top_k),
            top_p: self.top_p.or(other.top_p),
            min_p: self.min_p.or(other.min_p),
            repeat_penalty: self.repeat_penalty.or(other.repeat_penalty),
            presence_penalty: self.presence_penalty.or(other.presence_penalty),
            seed: self.seed.or(other.seed),
        }
    }
}

/// Tokens that side jobs, such as routing, have to themselves beside the conversation's window.
pub const SIDE_CONTEXT: u32 = 3072;
/// The most tokens that a model's multi-token head reads at once.
pub const HEAD_BATCH: u32 = 64;

/// Everything that the engine needs to load a model, with every choice made.
#[derive(Clone, Debug)]
pub struct Launch {
    pub path: PathBuf,
    pub context: u32,
    pub threads: u32,
    pub batch: u32,
    pub gpu_layers: u32,
    /// The layers whose experts stay with the processor.
    pub cpu_moe: Vec<u32>,
    pub draft: Option<Box<Launch>>,
    /// What a token from the model's own head costs to guess and to check, in runs of the model, if that head drafts.
    pub head_price: Option<f32>,
    /// What turns an image into the model's input.
    pub projector: Option<PathBuf>,
    /// How many tokens a recurrent state can be taken back by.
    pub rollback: u32,
    /// The file that keeps what has been measured of this machine.
    pub findings: PathBuf,
    pub dialect: DialectName,
    pub template: String,
    /// What `Think::Auto` comes to for this model on this machine.
    pub thinks_unasked: bool,
    pub thinking_tokens: usize,
    pub sampling: Sampling,
    pub engine: Engine,
    pub snapshots: PathBuf,
}

/// A worker's address, if it is one that llama.cpp can read.
pub fn worker(text: &str) -> Result<String, &'static str> {
    let is_sound =
        |(host, port): (&str, &str)| url::Host::parse(host).is_ok() && port.parse::<u16>().is_ok_and(|port| port > 0);
    let address = Some(text.trim()).filter(|text| text.split_once(':').is_some_and(is_sound));
    address.map(String::from).ok_or("give HOST:PORT, such as 127.0.0.1:50052")
}

impl Config {
    /// Refuses values that have the right type but that cannot work.
    pub fn check(&self) -> Result<()> {
        let (engine, sampling) = (&self.engine, &self.sampling);
        let whole = |value: Option<u32>| value.map(f64::from);
        let limits = [
            ("agent.max_steps", Some(self.agent.max_steps as f64), 1.0, 1e4),
            ("agent.max_tokens", Some(self.agent.max_tokens as f64), 1.0, 1e7),
            ("tools.timeout_seconds", Some(self.tools.timeout_seconds as f64), 1.0, 604_800.0),
            ("library.timeout_seconds", Some(self.library.timeout_seconds as f64), 1.0, 604_800.0),
            ("server.queue", Some(self.server.queue as f64), 1.0, 1024.0),
            ("undo.max_mb", Some(self.undo.max_mb as f64), 1.0, 1e7),
            ("memory.nudge_interval", Some(self.memory.nudge_interval as f64), 1.0, 1e6),
            ("memory.memory_char_limit", Some(self.memory.memory_char_limit as f64), 100.0, 1e6),
            ("memory.user_char_limit", Some(self.memory.user_char_limit as f64), 100.0, 1e6),
            ("memory.provider_timeout_seconds", Some(self.memory.provider_timeout_seconds), 0.1, 60.0),
            ("terminal.idle_seconds", whole(self.terminal.idle_seconds), 10.0, 86_400.0),
            ("skills.threshold", Some(self.skills.threshold), 0.0, 1.0),
            ("compression.threshold", Some(self.compression.threshold), 0.05, 1.0),
            ("engine.context", whole(engine.context), 256.0, 16_777_216.0),
            ("engine.threads", whole(engine.threads), 1.0, 512.0),
            ("engine.batch", whole(engine.batch), 32.0, 8192.0),
            ("engine.sequences", Some(engine.sequences.into()), 1.0, 32.0),
            ("engine.rope_scale", engine.rope_scale.map(f64::from), 1.0, 1024.0),
            ("engine.rope_freq_base", engine.rope_freq_base.map(f64::from), 1.0, 1e10),
            ("engine.disk_cache_mb", Some(engine.disk_cache_mb as f64), 0.0, 1e8),
            ("sampling.temperature", sampling.temperature, 0.0, 5.0),
            ("sampling.top_p", sampling.top_p, 0.0, 1.0),
            ("sampling.min_p", sampling.min_p, 0.0, 1.0),
            ("sampling.repeat_penalty", sampling.repeat_penalty, 0.5, 3.0),
            ("sampling.presence_penalty", sampling.presence_penalty, -2.0, 2.0),
        ];
        for (key, value, least, most) in limits {
            if let Some(value) = value {
                ensure!((least..=most).contains(&value), "{key} is {value}. Give a value from {least} to {most}.");
            }
        }
        ensure!(
            !(engine.cache_type_v.is_quantized() && engine.flash_attention == Some(false)),
            "A quantized engine.cache_type_v needs flash attention. Remove engine.flash_attention = false, or use f16."
        );
        for given in &engine.rpc {
            worker(given).map_err(|advice| anyhow::anyhow!("engine.rpc has {given:?}: {advice}."))?;
        }
        self.terminal.check()?;
        self.check_trust().and_then(|()| self.check_server())
    }
}
