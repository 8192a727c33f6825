//! Text for people, made from text that other programs wrote.

use std::error::Error;

use drover_engine::Time;
use drover_spec::text::is_control;
pub use drover_spec::text::some_of;

const MAX_LINE: usize = 2000;

/// Makes outside text safe for a terminal or a log: bounded, on one line, with no control characters.
pub fn one_line(text: &str) -> String {
    let mut line: String =
        text.chars().take(MAX_LINE).map(|c| if is_control(c) { ' ' } else { c }).collect();
    if text.chars().nth(MAX_LINE).is_some() {
        line.push('…');
    }
    line
}

/// An error and its causes, each said once.
pub fn error_chain(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

pub fn timestamp(time: Time) -> String {
    jiff::Timestamp::from_millisecond(time.whole_second().0)
        .map(|time| time.to_string())
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_and_floods_do_not_reach_the_terminal() {
        assert_eq!(one_line("a\x1b[2J\nb\u{9b}c\u{202e}d"), "a [2J b c d");
        assert_eq!(one_line(&"é".repeat(9000)).chars().count(), MAX_LINE + 1);
    }
}
