//! What a turn or a task is doing just now, as its events tell.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::Event;
use crate::base::text::{one_line, size};

pub const WORKING: &str = "Working";

#[derive(Clone, Debug)]
pub struct Activity {
    label: String,
    /// What is done, and what there is in all.
    count: Option<[u64; 2]>,
    is_bytes: bool,
    /// When it began, and how much was done by then.
    began: (Instant, u64),
    /// When it will end, at the rate up to its last count.
    ends: Option<Instant>,
}

/// An activity in a person's units.
#[derive(Clone, Debug, Serialize)]
pub struct Doing {
    pub label: String,
    /// Such as `128/512` or `1.2 GB/4.0 GB`.
    pub count: Option<String>,
    pub share: Option<f64>,
    pub left: Option<String>,
    pub taken: String,
}

fn clock(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

impl Default for Activity {
    fn default() -> Self {
        Self { label: WORKING.into(), count: None, is_bytes: false, began: (Instant::now(), 0), ends: None }
    }
}

impl Activity {
    /// Says whether the event tells of nothing else.
    pub fn follow(&mut self, event: &Event) -> bool {
        let counted = |done: usize, total: usize| (total > 1).then_some([done as u64, total as u64]);
        let (label, count, is_all) = match event {
            Event::Transfer { label, done, total } => (label.clone(), Some([*done, *total]), true),
            Event::Progress { label, done, total } => (label.to_string(), counted(*done, *total), true),
            Event::Reading { done, total } if done < total => ("Reading".into(), counted(*done, *total), true),
            Event::Reading { .. } => (WORKING.into(), None, true),
            Event::CallStarted(call) => (one_line(&call.summary(), 100), None, true),
            Event::Thinking(_) => ("Thinking".into(), None, false),
            Event::Text(_) => ("Writing".into(), None, false),
            Event::CallEnded(_) => (WORKING.into(), None, false),
            _ => return false,
        };
        if label != self.label || count.map(|count| count[1]) != self.count.map(|count| count[1]) {
            self.began = (Instant::now(), count.map_or(0, |count| count[0]));
        }
        let end = |[done, total]: [u64; 2]| {
            let share = total.saturating_sub(done) as f64 / done.saturating_sub(self.began.1) as f64;
            Instant::now().checked_add(Duration::try_from_secs_f64(self.began.0.elapsed().as_secs_f64() * share).ok()?)
        };
        self.ends = count.and_then(end);
        (self.label, self.count, self.is_bytes) = (label, count, matches!(event, Event::Transfer { .. }));
        is_all
    }

    pub fn doing(&self) -> Doing {
        let (taken, amount) = (self.began.0.elapsed(), |n: u64| if self.is_bytes { size(n) } else { n.to_string() });
        // Once that time is up, the time taken is shown, so that something moves.
        let left = self.ends.map(|end| end.saturating_duration_since(Instant::now())).filter(|left| left.as_secs() > 0);
        Doing {
            label: self.label.clone(),
            count: self.count.map(|[done, total]| format!("{}/{}", amount(done), amount(total))),
            share: self.count.map(|[done, total]| done as f64 / total.max(1) as f64),
            left: left.map(clock),
            taken: clock(taken),
        }
    }
}

impl std::fmt::Display for Doing {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let count = self.count.as_ref().map(|count| format!(" {count}")).unwrap_or_default();
        let time = self.left.as_ref().map_or(self.taken.clone(), |left| format!("{left} left"));
        write!(out, "{}{count} · {time}", self.label)
    }
}

#[test]
fn the_time_left_comes_from_what_has_been_done_since_it_began() {
    let mut activity = Activity::default();
    activity.follow(&Event::Reading { done: 100, total: 500 });
    assert_eq!(activity.doing().left, None);
    activity.began.0 -= Duration::from_secs(30);
    let before = Instant::now();
    assert!(activity.follow(&Event::Reading { done: 200, total: 500 }));
    assert!(clock(activity.ends.unwrap() - before).starts_with("1 min 3"));
    assert!(activity.doing().to_string().starts_with("Reading 200/500 · 1 min"));
    activity.ends = Some(Instant::now());
    assert!(activity.doing().to_string().starts_with("Reading 200/500 · 3"));
}
