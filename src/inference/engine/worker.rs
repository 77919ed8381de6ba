//! The engine's thread: it loads the model, takes jobs in, and keeps the schedulers going.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;

use super::constraint::Grammars;
use super::draft::DraftModel;
use super::pool::Pool;
use super::projector::Projector;
use super::reader::Reader;
use super::scheduler::Scheduler;
use super::snapshots::Snapshots;
use super::task::Intake;
use super::tokenizer::Tokenizer;
use super::{Order, Update, load};
use crate::base::config::{Launch, SIDE_CONTEXT};
use crate::base::protocol::Finish;
use crate::inference::chat_format::ChatFormat;

/// A conversation is saved after this long a pause, when it loses its lane, and at the end.
const IDLE_SAVE: Duration = Duration::from_secs(60);

pub fn run(launch: &Launch, jobs: &Receiver<Order>, on_ready: impl FnOnce(Arc<Tokenizer>)) -> Result<()> {
    let tokenizer = Arc::new(Tokenizer::new(Arc::new(load::model(launch)?))?);
    let specials = tokenizer.specials();
    let format = ChatFormat::new(&launch.template, &specials, launch.dialect)?;
    let grammars = Grammars::new(&tokenizer, &format, specials.all)?;
    let projector = Projector::new(&tokenizer.model, launch);
    let intake = Intake { launch, tokenizer: &tokenizer, grammars: &grammars, projector: &projector };
    let reader = |launch: &Launch, window, lanes| {
        let pool = Pool::new(&tokenizer.model, launch, window, lanes)?;
        anyhow::Ok(Reader::new(pool, lanes, &tokenizer, Snapshots::new(launch)?))
    };
    let small = launch.draft.as_deref().map(|launch| load::model(launch).map(|model| (model, launch))).transpose()?;
    let draft_model = small.as_ref().map(|(model, launch)| DraftModel::new(model, launch, &tokenizer)).transpose()?;
    // Side jobs get a second context when the first of them comes, so they neither evict a conversation nor shrink its window.
    let mut schedulers =
        vec![Scheduler::new(reader(launch, launch.context, launch.engine.sequences)?, draft_model, &projector)];
    on_ready(tokenizer.clone());
    loop {
        let is_idle = schedulers.iter().all(Scheduler::is_idle);
        match jobs.recv_timeout(if is_idle { IDLE_SAVE } else { Duration::ZERO }) {
            Ok(Order { job, yields, updates }) => match intake.task(job, yields, updates.clone()) {
                Err(error) => drop(updates.send(Update::Done(Err(error)))),
                // A count, or a choice among fewer than two, needs no model.
                Ok(task) if task.reading.tokens.is_empty() => task.end(Ok(Finish::Complete)),
                Ok(task) => match schedulers.get_mut(usize::from(task.side_query)) {
                    Some(scheduler) => scheduler.waiting.push_back(task),
                    None => {
                        match reader(&Launch { rollback: 0, head_price: None, ..launch.clone() }, SIDE_CONTEXT, 1) {
                            Ok(reader) => {
                                schedulers.push_mut(Scheduler::new(reader, None, &projector)).waiting.push_back(task)
                            }
                            Err(error) => task.end(Err(error)),
                        }
                    }
                },
            },
            Err(RecvTimeoutError::Timeout) if is_idle => {
                schedulers[0].reader.save_all();
                projector.unload();
            }
            Err(RecvTimeoutError::Timeout) => {
                let is_pressed = schedulers.iter().any(Scheduler::is_pressed);
                schedulers.iter_mut().for_each(|scheduler| scheduler.step(is_pressed));
            }
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    schedulers[0].reader.save_all();
    Ok(())
}
