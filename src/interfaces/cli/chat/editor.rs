//! The line editor: history, several lines, and completion.

use std::borrow::Cow;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use reedline::{
    ColumnarMenu, Completer, CompletionResult, EditCommand, Emacs, FileBackedHistory, KeyCode, KeyModifiers,
    MenuBuilder, Prompt, PromptEditMode, PromptHistorySearch, Reedline, ReedlineEvent, ReedlineMenu, Signal, Span,
    Suggestion, ValidationResult, Validator,
};

use super::commands::COMMANDS;
use crate::agent::skills::Skills;
use crate::agent::tools::ToolContext;
use crate::base::protocol::Cancel;
use crate::base::store::SkillState;
use crate::base::text::{one_line, printable};

const HISTORY_LINES: usize = 2000;
const MAX_SUGGESTIONS: usize = 60;
const MENU: &str = "completions";

/// `None` where input is not a terminal, and is read a message to a line.
pub struct Editor(Option<Reedline>);

pub enum Read {
    Line(String),
    /// There is news. What was being typed comes with it.
    Broken(String),
    End,
}

impl Editor {
    pub fn new(path: PathBuf, cx: Arc<ToolContext>, skills: Skills, has_news: Cancel) -> Result<Self> {
        if !std::io::stdin().is_terminal() || !std::io::stdout().is_terminal() {
            return Ok(Self(None));
        }
        path.parent().map(crate::base::config::private_folder).transpose()?;
        crate::base::config::private_file(&path)?;
        let history = FileBackedHistory::with_file(HISTORY_LINES, path.clone())
            .with_context(|| format!("Cannot read {}. Delete it", path.display()))?;
        let mut keys = reedline::default_emacs_keybindings();
        keys.add_binding(
            KeyModifiers::NONE,
            KeyCode::Tab,
            ReedlineEvent::UntilFound(vec![ReedlineEvent::Menu(MENU.into()), ReedlineEvent::MenuNext]),
        );
        keys.add_binding(KeyModifiers::ALT, KeyCode::Enter, ReedlineEvent::Edit(vec![EditCommand::InsertNewline]));
        let editor = Reedline::create()
            .with_history(Box::new(history))
            .with_completer(Box::new(Completions(cx, skills)))
            .with_menu(ReedlineMenu::EngineCompleter(Box::new(
                ColumnarMenu::default().with_name(MENU).with_marker("› "),
            )))
            .with_quick_completions(true)
            .with_partial_completions(true)
            .with_edit_mode(Box::new(Emacs::new(keys)))
            .with_validator(Box::new(Plain))
            .with_highlighter(Box::new(Plain))
            .with_ansi_colors(console::colors_enabled())
            .with_break_signal(has_news.0)
            .use_bracketed_paste(true);
        Ok(Self(Some(editor)))
    }

    pub fn is_interactive(&self) -> bool {
        self.0.is_some()
    }

    /// The next message, which begins as `draft`.
    pub fn read(&mut self, draft: String) -> Result<Read> {
        let Some(editor) = &mut self.0 else {
            let line = std::io::stdin().lines().next().transpose().context("The input is not UTF-8 text")?;
            return Ok(line.map_or(Read::End, Read::Line));
        };
        println!();
        editor.run_edit_commands(&[EditCommand::Clear, EditCommand::InsertString(draft)]);
        loop {
            match editor.read_line(&Plain)? {
                Signal::Success(line) => {
                    // History is a convenience: a full disk is reported when the message itself is saved.
                    drop(editor.sync_history());
                    return Ok(Read::Line(line.replace("\\\n", "\n")));
                }
                Signal::ExternalBreak(draft) => {
                    println!();
                    return Ok(Read::Broken(draft));
                }
                Signal::CtrlD => return Ok(Read::End),
                _ => {}
            }
        }
    }
}

struct Plain;

impl Validator for Plain {
    fn validate(&self, line: &str) -> ValidationResult {
        if line.ends_with('\\') { ValidationResult::Incomplete } else { ValidationResult::Complete }
    }
}

impl reedline::Highlighter for Plain {
    fn highlight(&self, line: &str, _: usize) -> reedline::StyledText {
        reedline::StyledText { buffer: vec![(Default::default(), line.to_owned())] }
    }
}

impl Prompt for Plain {
    fn render_prompt_left(&self) -> Cow<'_, str> {
        "".into()
    }

    fn render_prompt_right(&self) -> Cow<'_, str> {
        "".into()
    }

    fn render_prompt_indicator(&self, _: PromptEditMode) -> Cow<'_, str> {
        "› ".into()
    }

    fn render_prompt_multiline_indicator(&self) -> Cow<'_, str> {
        "  ".into()
    }

    fn render_prompt_history_search_indicator(&self, search: PromptHistorySearch) -> Cow<'_, str> {
        format!("(search: {}) ", search.term).into()
    }
}

struct Completions(Arc<ToolContext>, Skills);

impl Completer for Completions {
    fn complete(&mut self, line: &str, position: usize) -> CompletionResult {
        let word = line[..position].rsplit(char::is_whitespace).next().unwrap_or("");
        let span = Span::new(position - word.len(), position);
        let suggest = |value: String, description: Option<String>| Suggestion {
            value,
            description,
            span,
            append_whitespace: true,
            ..Suggestion::default()
        };
        let suggestions: Vec<_> = match word.strip_prefix('@').map(str::to_lowercase) {
            Some(start) => {
                let files = self.0.workspace.list(self.0.workspace.root()).files.into_iter();
                let fits = |name: &String| {
                    format!("/{}", name.to_lowercase()).contains(&format!("/{start}"))
                        && !name.contains(char::is_control)
                };
                files.filter(fits).take(MAX_SUGGESTIONS).map(|name| suggest(format!("@{name}"), None)).collect()
            }
            None => {
                let skills = self
                    .1
                    .load()
                    .unwrap_or_default()
                    .skills
                    .into_iter()
                    .filter(|skill| skill.state == SkillState::Active);
                let skills =
                    skills.map(|skill| (format!("/{}", skill.name), printable(&one_line(&skill.description, 60))));
                let all = COMMANDS.iter().map(|(name, what)| (name.to_string(), what.to_string())).chain(skills);
                let fitting = all.filter(|(name, _)| span.start == 0 && name.starts_with(word)).take(MAX_SUGGESTIONS);
                fitting.map(|(name, what)| suggest(name, Some(what))).collect()
            }
        };
        CompletionResult::fresh(suggestions)
    }
}
