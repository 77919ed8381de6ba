use super::*;
use crate::base::store::Seat;
use crate::testing::{assert_has, failure};

/// A Wednesday, at 11:00 in Berlin.
const NOW: &str = "2031-01-15T10:00:00Z";

fn job(when: &str, now: &str) -> Result<Schedule> {
    plan(when, Some("Europe/Berlin"), Task::Upkeep, now.parse().unwrap())
}

fn times(when: &str, now: &str, count: usize) -> Vec<String> {
    let job = job(when, now).unwrap();
    let all = std::iter::successors(job.next, |time| job.after(*time).unwrap());
    all.take(count).map(|time| job.local(time, "%m-%d %H:%M%:z")).collect()
}

#[test]
fn a_daily_job_runs_once_on_both_days_that_the_clocks_change() {
    for when in ["30 2 * * *", "every day at 2:30am"] {
        assert_eq!(times(when, "2031-03-29T12:00Z", 2), ["03-30 03:00+02:00", "03-31 02:30+02:00"]);
        assert_eq!(times(when, "2031-10-25T12:00Z", 2), ["10-26 02:30+02:00", "10-27 02:30+01:00"]);
    }
    assert_eq!(times("0 9 * * *", "2031-03-29T00:00Z", 2), ["03-29 09:00+01:00", "03-30 09:00+02:00"]);
    assert_eq!(times("2031-03-30 02:30", NOW, 2), ["03-30 03:00+02:00"]);
    assert_eq!(times("every 1d", "2031-03-29T01:30Z", 2), ["03-30 03:00+02:00", "03-31 02:30+02:00"]);
    assert_eq!(times("every 1h", "2031-10-25T23:30Z", 2), ["10-26 02:30+02:00", "10-26 02:30+01:00"]);
}

#[test]
fn an_interval_keeps_its_phase_after_years() {
    let next = job("every 7s", NOW).unwrap().after("2040-01-01T00:00:00Z".parse().unwrap()).unwrap().unwrap();
    assert!((next.as_second() - NOW.parse::<Timestamp>().unwrap().as_second()) % 7 == 0);
    assert!(next <= "2040-01-01T00:00:07Z".parse().unwrap());
}

#[test]
fn words_mean_what_people_mean() {
    let cases = [
        ("every morning at 8", "01-16 08:00+01:00"),
        ("Every evening at 7:30", "01-15 19:30+01:00"),
        ("at 6pm every Monday and Friday", "01-17 18:00+01:00"),
        ("on weekends at noon", "01-18 12:00+01:00"),
        ("every week on Tuesday at 9", "01-21 09:00+01:00"),
        ("every day at 9 and 17", "01-15 17:00+01:00"),
        ("on the last day of every month at 18:00", "01-31 18:00+01:00"),
        ("every 15 minutes", "01-15 11:15+01:00"),
        ("every other hour", "01-15 13:00+01:00"),
        ("in half an hour", "01-15 11:30+01:00"),
        ("in 2h 5m", "01-15 13:05+01:00"),
        ("at 9", "01-15 21:00+01:00"),
        ("tomorrow at 3", "01-16 15:00+01:00"),
        ("tonight", "01-15 21:00+01:00"),
        ("on Wednesday morning", "01-22 08:00+01:00"),
        ("every day at 8 New York time", "01-15 08:00-05:00"),
        ("2031-02-01T09:00:00Z", "02-01 10:00+01:00"),
        ("weekends 10am", "01-18 10:00+01:00"),
        ("every fri 17:30", "01-17 17:30+01:00"),
        ("every saturday to monday at 8am", "01-18 08:00+01:00"),
        ("every day except wednesday and thursday at 6pm", "01-17 18:00+01:00"),
        ("every month on the 20th at 9am", "01-20 09:00+01:00"),
        ("on the 3rd of February at 4pm", "02-03 16:00+01:00"),
        ("Jan 2, 9am", "01-02 09:00+01:00"),
        ("this Wednesday at 3pm", "01-15 15:00+01:00"),
        ("friday 3pm", "01-17 15:00+01:00"),
        ("the day after tomorrow at 9am", "01-17 09:00+01:00"),
        ("in one hour and ten minutes", "01-15 12:10+01:00"),
        ("in 2 days in the evening", "01-17 18:00+01:00"),
        ("@daily", "01-16 00:00+01:00"),
    ];
    for (when, first) in cases {
        assert_eq!(times(when, NOW, 1), [first], "{when}");
    }
}

#[test]
fn a_schedule_that_cannot_work_is_refused_with_its_cause() {
    let cases = [
        ("2020-01-01 09:00", "in the past"),
        ("2040-01-01", "no time of day"),
        ("0 0 30 2 *", "never comes"),
        ("61 * * * *", "not a schedule"),
        ("every day at 9 at 17", "do not make one"),
        ("tomorrow every day at 9", "do not make one"),
        ("hourly on weekdays", "do not make one"),
        ("every other Monday at 9am", "not a schedule"),
        ("tomorrow at 3pm EST", "not a schedule"),
        ("February 30 at 9", "no such day"),
        ("soonish", "not a schedule"),
        ("30m", "every 30m"),
        ("every 5ms", "a second or more"),
        ("every day at 25:00", "no time of day"),
        ("every 3 days at 9", "takes no days or times"),
    ];
    cases.iter().for_each(|(when, cause)| assert_has(&failure(job(when, NOW)), cause));
    assert_has(&failure(plan("@daily", Some("Berlin"), Task::Upkeep, Timestamp::now())), "Europe/Berlin");
}

#[test]
fn each_person_and_group_has_a_memory_of_its_own_until_it_is_linked() {
    let store = Store::in_memory().unwrap();
    let settings =
        crate::base::config::Platform { allowed_users: vec!["Ann".into(), "ann".into()], ..Default::default() };
    let post = DeliveryTargets { platforms: [("matrix".to_owned(), settings)].into(), ..DeliveryTargets::default() };
    let who = |sender: &str, direct| {
        let seat = Seat { platform: "matrix".into(), chat: "room".into(), sender: sender.into(), direct };
        post.person(&store, &seat).unwrap().map(|person| (person.user, person.is_guest))
    };
    let names: std::collections::HashSet<_> =
        [who("Ann", true), who("ann", true), who("ann", false)].into_iter().flatten().collect();
    assert!(names.len() == 3 && who("bob", true).is_none());
    store.let_in("matrix", "bob", None).unwrap();
    store.let_in("matrix", "ann", Some("")).unwrap();
    assert_eq!((who("bob", true), who("ann", true)), (Some(("matrix-bob".into(), true)), Some((String::new(), false))));
    assert_ne!(who("ann", false).unwrap().0, "");
    assert_has(&failure(post.resolve(&store, "matrix", "")), "Write to the bot");
    assert_has(&failure(post.resolve(&store, "slack", "")), "gateway setup slack");
}

#[test]
fn a_reminder_that_is_resumed_after_its_time_is_due_at_once_and_a_finished_one_is_not() {
    let missed = job("2001-01-02 09:00", "2001-01-01T00:00Z").unwrap();
    let resumed = |job: Schedule| job.with_pause(true).unwrap().with_pause(false).unwrap().next;
    assert_eq!(resumed(missed.clone()), missed.next);
    assert_eq!(resumed(Schedule { next: None, ..missed }), None);
}
