//! `hestia hud`.

use std::collections::VecDeque;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::Result;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::prelude::*;
use ratatui::widgets::{Block, BorderType, LineGauge, Padding, Paragraph, Row, Sparkline, Table};
use serde::Serialize;
use serde_json::{Value, json};

use super::Output;
use crate::app::App;
use crate::base::store::{Audited, Run, Schedule, Store};
use crate::base::text::{one_line, printable, size};

const TICK: Duration = Duration::from_secs(1);
const KEPT_RATES: usize = 400;

#[derive(Serialize)]
struct Figures {
    /// Null if it is not running.
    server: Value,
    held: usize,
    /// The latest first.
    actions: Vec<Audited>,
    jobs: Vec<Job>,
}

#[derive(Serialize)]
struct Job {
    #[serde(flatten)]
    schedule: Schedule,
    last: Option<Run>,
}

impl Figures {
    fn read(app: &App, store: &Store) -> Result<Self> {
        let mut jobs = store.schedules()?;
        jobs.sort_by_key(|job| (job.next.is_none(), job.next));
        let job = |schedule: Schedule| Ok(Job { last: store.runs(Some(&schedule.id), 1)?.pop(), schedule });
        Ok(Self {
            server: json!(app.line().hello().map(|hello| hello.status)),
            held: store.held()?.len(),
            actions: store.audited(50)?.into_iter().rev().collect(),
            jobs: jobs.into_iter().take(50).map(job).collect::<Result<_>>()?,
        })
    }

    fn number(&self, key: &str) -> f64 {
        self.server[key].as_f64().unwrap_or(0.0)
    }

    fn lines(&self) -> Vec<Line<'_>> {
        let Some(model) = self.server["model"].as_str() else {
            return vec!["The server is not running.".yellow().into(), "`hestia serve` starts it.".into()];
        };
        let state = if self.server["awake"] == true {
            " awake".green()
        } else if model.starts_with('@') {
            " provider".dim()
        } else {
            " asleep".dim()
        };
        let [memory, vram] = ["resident_bytes", "vram_bytes"].map(|key| self.number(key) as u64);
        let vram = if vram > 0 { format!(", and {} of VRAM", size(vram)) } else { String::new() };
        let cached = 100.0 * self.number("cached_tokens") / self.number("prompt_tokens").max(1.0);
        vec![
            Line::from(vec!["Model    ".dim(), plain(model).bold(), state]),
            Line::from(vec!["Memory   ".dim(), format!("{}{vram}", size(memory)).into()]),
            Line::from(vec![
                "Tokens   ".dim(),
                format!("{} written; {cached:.0}% of prompts cached", self.number("generated_tokens")).into(),
            ]),
        ]
    }

    /// `rates` has the tokens of each second, the latest first.
    fn draw(&self, rates: &VecDeque<u64>, area: Rect, buffer: &mut Buffer) {
        let panel = |title: String| {
            Block::bordered()
                .border_type(BorderType::Rounded)
                .border_style(Style::new().dark_gray())
                .padding(Padding::horizontal(1))
                .title(format!(" {title} ").reset().bold())
        };
        let heights = [Constraint::Length(7), Constraint::Fill(3), Constraint::Fill(2)];
        let [top, actions, jobs] = Layout::vertical(heights).areas(area);
        let [server, speed] = Layout::horizontal([Constraint::Min(50), Constraint::Percentage(45)]).areas(top);
        let block = panel("Hestia".into());
        let [facts, queue, context] = Layout::vertical([3, 1, 1]).areas(block.inner(server));
        block.render(server, buffer);
        Paragraph::new(self.lines()).render(facts, buffer);
        for (name, used, most, place) in
            [("Queue  ", "in_hand", "queue", queue), ("Context", "context_tokens", "window", context)]
        {
            let (used, most) = (self.number(used), self.number(most));
            let label =
                Line::from(vec![format!("{name}  ").dim(), format!("{:<14}", format!("{used} of {most}")).into()]);
            let gauge = LineGauge::default()
                .label(label)
                .filled_style(Style::new().yellow())
                .unfilled_style(Style::new().dark_gray());
            (most > 0.0).then(|| gauge.ratio((used / most).min(1.0)).render(place, buffer));
        }
        let title =
            format!("{} tokens/s; last reply {:.1}", rates.front().unwrap_or(&0), self.number("tokens_per_second"));
        Sparkline::default()
            .block(panel(title))
            .data(rates)
            .direction(ratatui::widgets::RenderDirection::RightToLeft)
            .yellow()
            .render(speed, buffer);

        let table = |rows: Vec<Row>, widths: &[u16], block: Block, none: &str, place, buffer: &mut Buffer| match rows
            .is_empty()
        {
            true => Paragraph::new(none.dim()).block(block).render(place, buffer),
            false => Widget::render(
                Table::new(rows, widths.iter().map(|width| Constraint::Length(*width)).chain([Constraint::Fill(1)]))
                    .block(block),
                place,
                buffer,
            ),
        };
        let action = |one: &Audited| {
            let time =
                one.time.parse::<jiff::Timestamp>().unwrap_or_default().to_zoned_datetime(jiff::tz::TimeZone::system());
            let verdict =
                if one.verdict == "allow" { plain(&one.verdict).green() } else { plain(&one.verdict).yellow() };
            Row::new([
                time.strftime("%d %b %T").to_string().dim(),
                verdict,
                format!("{:?}", one.risk).to_lowercase().into(),
                plain(&one.action).into(),
            ])
        };
        let title =
            if self.held > 0 { format!("Recent actions ({} held)", self.held) } else { "Recent actions".into() };
        table(self.actions.iter().map(action).collect(), &[16, 6, 7], panel(title), "None yet.", actions, buffer);
        let job = |Job { schedule, last }: &Job| {
            let next =
                schedule.next.map_or_else(|| schedule.next_in_words(), |next| schedule.local(next, "%a %d %b %R"));
            let last = last.as_ref().map_or("–".into(), |run| format!("{:?}", run.status).to_lowercase());
            Row::new([schedule.id.clone().dim(), next.into(), last.into(), plain(&schedule.title()).into()])
        };
        let block = panel("Jobs".into()).title_bottom(Line::from(" q leaves ").right_aligned());
        table(
            self.jobs.iter().map(job).collect(),
            &[7, 17, 11],
            block,
            "None. `hestia cron add` makes one.",
            jobs,
            buffer,
        );
    }
}

fn plain(text: &str) -> String {
    printable(&one_line(text, 300))
}

fn watch(app: &App, store: &Store, terminal: &mut DefaultTerminal) -> Result<()> {
    let (mut rates, mut figures, mut read) = (VecDeque::new(), Figures::read(app, store)?, Instant::now());
    loop {
        terminal.draw(|frame| figures.draw(&rates, frame.area(), frame.buffer_mut()))?;
        if event::poll(TICK.saturating_sub(read.elapsed()))?
            && let Event::Key(key) = event::read()?
            && (matches!(key.code, KeyCode::Char('q') | KeyCode::Esc)
                || key.code == KeyCode::Char('c') && key.modifiers == KeyModifiers::CONTROL)
        {
            return Ok(());
        }
        if read.elapsed() >= TICK {
            let old = std::mem::replace(&mut figures, Figures::read(app, store)?);
            let tokens = if old.server.is_null() {
                0.0
            } else {
                figures.number("streamed_tokens") - old.number("streamed_tokens")
            };
            rates.push_front(
                (tokens / std::mem::replace(&mut read, Instant::now()).elapsed().as_secs_f64()).round() as u64
            );
            rates.truncate(KEPT_RATES);
        }
    }
}

/// With no terminal, or for JSON, it gives the figures once.
pub fn run(app: &App, json: bool) -> Result<Output> {
    let store = app.store(&mut drop)?;
    if json || !std::io::stdout().is_terminal() {
        let (figures, mut buffer) = (Figures::read(app, &store)?, Buffer::empty(Rect::new(0, 0, 100, 24)));
        figures.draw(&VecDeque::new(), buffer.area, &mut buffer);
        let line =
            |cells: &[ratatui::buffer::Cell]| cells.iter().map(|cell| cell.symbol()).chain(["\n"]).collect::<String>();
        return Ok(Output { text: buffer.content.chunks(100).map(line).collect(), json: json!(figures) });
    }
    let watched = ratatui::try_init().map_err(Into::into).and_then(|mut terminal| watch(app, &store, &mut terminal));
    ratatui::restore();
    watched.map(|()| Output { text: String::new(), json: Value::Null })
}
