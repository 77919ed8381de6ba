//! `hestia bundle`, `hestia profile` and `hestia import`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::screen::Screen;
use super::{Output, consent, table};
use crate::app::App;
use crate::base::archive::Manifest;
use crate::base::config::Paths;
use crate::base::protocol::{Channel, Sink};
use crate::base::text::{count, size};
use crate::ops::transfer::profiles::{self, Start};
use crate::ops::transfer::{Ledger, bundle, hermes};

#[derive(clap::Subcommand)]
pub enum Bundle {
    /// Pack models, the search models and your skills into one file
    Export {
        file: PathBuf,
        /// Give it once for each; by default, the one that Hestia would use
        #[arg(long, short)]
        model: Vec<String>,
        /// Also this program, or with =PATH another build or the portable archive's folder
        #[arg(long, value_name = "PATH", num_args = 0..=1, require_equals = true)]
        program: Option<Option<PathBuf>>,
        /// Also the library's documents, or with =NAME one collection's
        #[arg(long, value_name = "NAME", num_args = 0..=1, require_equals = true)]
        library: Option<Option<String>>,
        /// Write parts that suit FAT32, or of this size
        #[arg(long, value_name = "SIZE", num_args = 0..=1, default_missing_value = "3.9GB", value_parser = part_size)]
        split: Option<u64>,
    },
    /// Check a bundle, and install what it has
    Import {
        /// The file, or its first part
        file: PathBuf,
        /// Replace a model's file that differs from the bundle's
        #[arg(long)]
        replace: bool,
    },
    /// Check a bundle, and list its licences
    Verify { file: PathBuf },
}

fn part_size(text: &str) -> Result<u64, &'static str> {
    parse_size::parse_size(text).ok().filter(|bytes| *bytes >= 1_000_000).ok_or("give a size from 1MB, such as 700MB")
}

#[derive(clap::Subcommand)]
pub enum Profile {
    /// Make a profile, with settings, memory, skills and sessions of its own
    Create {
        name: String,
        /// Start with this profile's settings and SOUL.md
        #[arg(long, conflicts_with = "clone_all")]
        clone: bool,
        /// Start with all that this profile has
        #[arg(long)]
        clone_all: bool,
    },
    /// List the profiles
    List,
    /// Use a profile from now on
    Use { name: String },
    /// Write a snapshot of a profile, which is also its backup
    Export {
        /// A profile's name, a file, or both; by default this profile, to NAME-DATE.tar.gz
        #[arg(value_name = "NAME_OR_FILE", num_args = 0..=2)]
        given: Vec<String>,
        #[arg(long, short, alias = "output", value_name = "FILE")]
        out: Option<PathBuf>,
        /// Leave keys and tokens in
        #[arg(long)]
        secrets: bool,
    },
    /// Restore an export, or merge it into a profile that exists
    Import {
        file: PathBuf,
        /// The profile; by default the one of --profile, or else the one that it was
        #[arg(long)]
        name: Option<String>,
    },
    /// Delete a profile, with all that it has
    Delete {
        name: String,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(clap::Subcommand)]
pub enum Import {
    /// Bring over a home of Hermes Agent's
    Hermes {
        /// By default $HERMES_HOME, or ~/.hermes
        #[arg(value_name = "DIR", env = "HERMES_HOME")]
        folder: Option<PathBuf>,
        /// Only say what it would do
        #[arg(long)]
        dry_run: bool,
    },
}

fn told(ledger: &Ledger, verb: &str) -> String {
    let counted = |counts: &std::collections::BTreeMap<&str, usize>| {
        let one = |(kind, number): (&&str, &usize)| {
            let noun = kind.replace('_', " ").replace("mcp", "MCP").replace("entries", "notes");
            count(*number, noun.trim_end_matches('s'))
        };
        counts.iter().map(one).collect::<Vec<_>>().join(", ")
    };
    let listed = |title: &str, lines: &[String]| {
        let all: String = lines.iter().map(|line| format!("  {line}\n")).collect();
        if all.is_empty() { all } else { format!("{title}\n{all}") }
    };
    let added = if ledger.added.is_empty() { "nothing".into() } else { counted(&ledger.added) };
    let same = if ledger.unchanged.is_empty() {
        String::new()
    } else {
        format!("Here already: {}.\n", counted(&ledger.unchanged))
    };
    let paused = if ledger.added.contains_key("cron_jobs") {
        "The jobs are paused. `hestia cron resume ID` starts one.\n"
    } else {
        ""
    };
    let conflicts = listed("Conflicts, in which yours has stayed:", &ledger.conflicts);
    format!("{verb} {added}.\n{same}{paused}{conflicts}{}", listed("Not carried:", &ledger.not_carried))
}

fn licences(all: &[serde_json::Value]) -> String {
    let row = |one: &serde_json::Value| {
        ["name", "licence"].map(|key| format!("  {}", one[key].as_str().unwrap_or_default())).into()
    };
    table(&all.iter().map(row).collect::<Vec<_>>())
}

fn licences_of(manifest: &Manifest) -> String {
    licences(manifest.about["licences"].as_array().map_or(&[], Vec::as_slice))
}

pub fn bundle(app: &App, command: Bundle, sink: Sink) -> Result<Output> {
    Ok(match command {
        Bundle::Export { file, model, program, library, split } => {
            let program = program.map(|given| given.map_or_else(std::env::current_exe, Ok)).transpose()?;
            let contents = bundle::Contents {
                models: model,
                program,
                library: library.is_some(),
                collection: library.flatten(),
                part_bytes: split,
            };
            let made = bundle::export(app, &file, &contents, sink)?;
            let left_out: String = made.left_out.iter().map(|what| format!("Left out as secret: {what}\n")).collect();
            let names: Vec<_> = made.files.iter().map(|path| path.display().to_string()).collect();
            let text = format!(
                "Wrote {} ({}), with:\n{}{left_out}On the other side: hestia bundle import FILE",
                names.join(", "),
                size(made.bytes),
                licences(&made.licences)
            );
            Output { text, json: json!(made) }
        }
        Bundle::Verify { file } => {
            let manifest = bundle::verify(&file, sink)?;
            let text = format!(
                "It is whole: {} of {}, with:\n{}",
                count(manifest.files.len(), "file"),
                size(manifest.bytes()),
                licences_of(&manifest)
            );
            Output { text, json: json!(manifest) }
        }
        Bundle::Import { file, replace } => {
            let (manifest, ledger) = bundle::import(app, &file, replace, sink)?;
            let program = ledger
                .added
                .contains_key("program_files")
                .then(|| format!("The program is in {}.\n", app.paths.home.join("program").display()));
            let text = format!(
                "The bundle is whole, with:\n{}{}{}`hestia` opens a chat.",
                licences_of(&manifest),
                told(&ledger, "Added"),
                program.unwrap_or_default()
            );
            let mut json = json!(ledger);
            json["licences"] = manifest.about["licences"].clone();
            Output { text, json }
        }
    })
}

fn list(paths: &Paths) -> Output {
    let (all, mut rows) = (profiles::list(paths), Vec::new());
    let one = |other: &Paths| {
        let (name, is_active) = (other.name(), other.profile == paths.profile);
        rows.push(vec![format!("{} {name}", if is_active { "*" } else { " " }), other.profile.display().to_string()]);
        json!({ "name": name, "active": is_active, "path": other.profile.display().to_string() })
    };
    Output { json: all.iter().map(one).collect(), text: table(&rows) }
}

/// `named` is the profile that `--profile` gives.
pub fn profile(
    paths: &Paths,
    named: Option<&str>,
    app: impl Fn() -> Result<App>,
    command: Profile,
    screen: &mut Screen,
) -> Result<Output> {
    let sink = &mut |event| screen.show(event);
    let done = |paths: &Paths, text| Output {
        text,
        json: json!({ "name": paths.name(), "path": paths.profile.display().to_string() }),
    };
    Ok(match command {
        Profile::List => list(paths),
        Profile::Create { name, clone, clone_all } => {
            let start = if clone_all {
                Start::All
            } else if clone {
                Start::Settings
            } else {
                Start::Empty
            };
            let made = profiles::create(paths, &name, start)?;
            let remark = if start == Start::Empty { "" } else { " It has no chat platform, and any job is paused." };
            done(&made, format!("Made {name}.{remark} Use it with `--profile {name}`, or `hestia profile use {name}`."))
        }
        Profile::Use { name } => {
            let found = profiles::existing(paths, &name)?;
            found.activate()?;
            let is_overridden = std::env::var("HESTIA_PROFILE").is_ok_and(|own| !own.is_empty() && own != name);
            done(
                &found,
                format!("Now using {name}{}.", if is_overridden { ", once HESTIA_PROFILE is unset" } else { "" }),
            )
        }
        Profile::Delete { name, yes } => {
            let found = profiles::existing(paths, &name)?;
            if !yes && found.profile != found.home {
                let typed = consent::inquire(
                    &format!("This deletes all of {name}'s sessions, memory and skills. Type its name to go ahead."),
                    &[],
                );
                ensure!(
                    typed.as_ref() == Some(&name),
                    "Nothing was deleted. Add --yes to delete {name} without being asked"
                );
            }
            profiles::delete(&found)?;
            done(&found, format!("Deleted {name}."))
        }
        Profile::Export { mut given, out, secrets } => {
            let is_file = given.len() == 2 || given.last().is_some_and(|word| word.contains(['.', '/']));
            let file = given.pop_if(|_| is_file).map(PathBuf::from);
            ensure!(file.is_none() || out.is_none(), "Give one file, with --out or without");
            let from = profiles::existing(paths, &given.pop().unwrap_or(paths.name()))?;
            let usual =
                || format!("{}-{}.tar.gz", from.name(), jiff::ZonedDateTime::now().strftime("%F-%H%M%S")).into();
            let file = file.or(out).unwrap_or_else(usual);
            let (path, gone) = profiles::export(&App::open(from.clone(), true)?, &file, secrets, sink)?;
            let (bytes, left): (_, String) =
                (path.metadata()?.len(), gone.iter().map(|what| format!("\n  {what}")).collect());
            let title = if gone.is_empty() { "" } else { "\nLeft out, since --secrets was not given:" };
            let text = format!("Wrote {} ({}).{title}{left}", path.display(), size(bytes));
            Output { text, json: json!({ "name": from.name(), "path": path, "bytes": bytes, "left_out": gone }) }
        }
        Profile::Import { file, name } => {
            let (target, ledger) = profiles::import(&app()?, &file, name.as_deref().or(named), sink)?;
            let mut json = json!(ledger);
            json["name"] = target.name().into();
            Output { text: told(&ledger, &format!("The profile {} got", target.name())), json }
        }
    })
}

pub fn import(app: &App, Import::Hermes { folder, dry_run }: Import, sink: Sink) -> Result<Output> {
    let folder = folder.or_else(|| Some(dirs::home_dir()?.join(".hermes"))).context("Give Hermes' folder")?;
    let (imported, verb) = (hermes::import(app, &folder, dry_run, sink)?, if dry_run { "Would add" } else { "Added" });
    let others = imported.profiles.iter().map(|(name, ledger)| format!("\nThe profile {name}\n{}", told(ledger, verb)));
    Ok(Output { text: others.fold(told(&imported.ledger, verb), |all, more| all + &more), json: json!(imported) })
}
