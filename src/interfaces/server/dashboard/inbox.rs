//! The inbox page: reminders, the results of jobs, and what waits for the user's word.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Visit, operations, wording};

const NOTICES: u32 = 3000;

/// The sessions whose turns have put a question.
fn asking(visit: &Visit) -> Vec<String> {
    let turns = visit.server.board.turns.lock();
    let mut asking: Vec<_> = turns.iter().filter(|(_, live)| live.is_asking()).map(|(id, _)| id.clone()).collect();
    asking.sort();
    asking
}

/// For every page's badge and notification.
pub fn news(visit: &Visit) -> Result<Value> {
    let (store, held) = (visit.store(), visit.store().held()?.len());
    let latest = store.notices(1)?.pop().filter(|(.., is_seen)| !is_seen);
    let latest = latest.map(|(_, _, text, _)| crate::base::text::one_line(&wording::for_page(&text), 200));
    Ok(
        json!({ "held": held, "count": store.unseen_notices()? as usize + held + asking(visit).len(), "latest": latest }),
    )
}

pub fn view(visit: &Visit) -> Result<Value> {
    let (store, notices) = (visit.store(), visit.store().notices(NOTICES)?);
    let unseen = notices.iter().find(|(.., is_seen)| !is_seen).map(|(id, ..)| *id);
    let notice = |(id, time, text, is_seen): (i64, String, String, bool)| {
        Ok(json!({ "id": id, "time": time, "text": text, "is_seen": is_seen }))
    };
    let asking = asking(visit).into_iter().map(|id| store.summary(&id)).collect::<Result<Vec<_>>>()?;
    Ok(json!({
        "asking": asking.into_iter().flatten().collect::<Vec<_>>(), "unseen": unseen, "list": visit.paged(notices, notice)?,
        "held": store.held()?.into_iter().map(operations::held).collect::<Vec<_>>(),
    }))
}

pub fn act(visit: &Visit, action: &str) -> Result<Value> {
    match action {
        "see" => visit.store().see_notices(visit.number("last")?).map(|()| json!({})),
        _ => super::unknown(action),
    }
}
