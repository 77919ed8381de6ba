//! A cron expression in Chinese words.

use croner::describe::Language;

pub struct Chinese;

/// Each line is a method of the trait, and its text.
macro_rules! phrases {
    ($($name:ident($($value:ident: $kind:ty),*) $text:literal)*) => {
        $(fn $name(&self $(, $value: $kind)*) -> String { format!($text) })*
    };
}

macro_rules! words {
    ($($name:ident $text:literal)*) => { $(fn $name(&self) -> &'static str { $text })* };
}

impl Language for Chinese {
    words! {
        every_minute "每分钟"
        every_second_phrase "每秒"
        the_last_day_of_the_month "每月最后一天"
        the_last_working_day_of_the_month "每月最后一个工作日"
        list_conjunction_and "和"
        list_conjunction_or "或"
        list_conjunction_and_comma " 和"
    }

    phrases! {
        every_x_minutes(step: u16) "每 {step} 分钟"
        every_x_seconds(step: u16) "每 {step} 秒"
        every_x_hours(step: u16) "每 {step} 小时"
        every_x_months(step: u16) "每 {step} 个月"
        every_x_years(step: u16) "每 {step} 年"
        every_minute_of_every_x_hours(step: u16) "每 {step} 小时中的每分钟"
        at_time(time: &str) "在 {time}"
        at_time_and_every_x_seconds(time: &str, step: u16) "在 {time}，每 {step} 秒"
        at_time_at_second(time: &str, second: &str) "在 {time} 的第 {second} 秒"
        at_phrase(phrase: &str) "在{phrase}"
        on_phrase(phrase: &str) "逢{phrase}"
        in_phrase(phrase: &str) "限于{phrase}"
        second_phrase(second: &str) "第 {second} 秒"
        minute_phrase(minute: &str) "第 {minute} 分"
        minute_past_every_hour_phrase(minute: &str) "每小时的{minute}"
        hour_phrase(hour: &str) "{hour} 点"
        past_hour_phrase(hour: &str) "{hour} 点"
        every_past_phrase(every: &str, hours: &str) "{hours}的{every}"
        year_phrase(year: &str) "{year} 年"
        day_phrase(day: &str) "每月 {day} 日"
        the_weekday_nearest_day(day: &str) "最接近 {day} 日的工作日"
        the_last_weekday_of_the_month(day: &str) "每月最后一个{day}"
        the_nth_weekday_of_the_month(nth: u8, day: &str) "每月第 {nth} 个{day}"
        dom_and_dow_if_also(day: &str) "（须同时是{day}）"
        dom_and_dow_if_also_one_of(days: &str) "（须同时是{days}之一）"
    }

    fn day_of_week_names(&self) -> [&'static str; 7] {
        ["周日", "周一", "周二", "周三", "周四", "周五", "周六"]
    }

    fn month_names(&self) -> [&'static str; 12] {
        ["一月", "二月", "三月", "四月", "五月", "六月", "七月", "八月", "九月", "十月", "十一月", "十二月"]
    }
}
