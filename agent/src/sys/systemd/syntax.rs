//! How systemd reads unit files, environment files and command lines, so that users' text stays text.

use std::collections::BTreeMap;
use std::fmt::Write;

pub type Environment = BTreeMap<String, String>;

/// The mount unit for a normalised absolute path.
pub fn mount_unit_name(path: &str) -> String {
    path_unit_name(path, "mount")
}

pub fn path_unit_name(path: &str, kind: &str) -> String {
    let mut name = String::new();
    for (index, byte) in path.trim_matches('/').bytes().enumerate() {
        match byte {
            b'/' => name.push('-'),
            b'.' if index > 0 => name.push('.'),
            b':' | b'_' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => name.push(byte.into()),
            _ => drop(write!(name, "\\x{byte:02x}")),
        }
    }
    format!("{name}.{kind}")
}

/// For a setting that expands `%` specifiers and has no quoting.
pub fn literal(text: &str) -> String {
    text.replace('%', "%%")
}

/// Whether a setting with no quoting can hold this text: systemd trims lines, and joins those that
/// end in a backslash.
pub fn fits_on_a_line(text: &str) -> bool {
    text == text.trim() && !text.ends_with('\\') && !text.contains(char::is_control)
}

fn quoted(text: &str, special: &[char]) -> String {
    let escaped =
        text.chars().flat_map(|c| special.contains(&c).then_some('\\').into_iter().chain([c]));
    format!("\"{}\"", escaped.collect::<String>())
}

/// A variable's value that `$NAME` on a command line splits back into exactly these words.
pub fn join_words(words: &[String]) -> String {
    words.iter().map(|word| quoted(word, &['\\', '"'])).collect::<Vec<_>>().join(" ")
}

/// One line of an `EnvironmentFile=`.
pub fn assignment(name: &str, value: &str) -> String {
    format!("{name}={}\n", quoted(value, &['\\', '"', '$', '`']))
}

/// What `$NAME` on a command line makes of a value.
pub fn split_words(value: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut word = None::<String>;
    let mut quote = None;
    let mut chars = value.chars();
    while let Some(c) = chars.next() {
        match c {
            '\\' => word.get_or_insert_default().extend(chars.next()),
            _ if quote == Some(c) => quote = None,
            '"' | '\'' if quote.is_none() => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            ' ' | '\t' | '\n' | '\r' if quote.is_none() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    words
}

/// Reads an `EnvironmentFile=`. It is not shell: nothing is expanded, and spaces need no quotes.
pub fn read_environment(text: &str, into: &mut Environment) {
    let mut rest = text;
    loop {
        rest = rest.trim_start();
        let line = rest.split(['\n', '\r']).next().unwrap_or(rest);
        match line.find('=').filter(|_| !line.starts_with(['#', ';'])) {
            Some(equals) => {
                let mut chars = rest[equals + 1..].chars();
                into.insert(line[..equals].trim().to_owned(), read_value(&mut chars));
                rest = chars.as_str();
            }
            None if rest.is_empty() => return,
            None => rest = &rest[line.len()..],
        }
    }
}

fn read_value(chars: &mut std::str::Chars<'_>) -> String {
    // Quotes count only until the first bare character; after it they are text.
    let mut value = String::new();
    let mut bare = false;
    while let Some(c) = chars.next() {
        match c {
            '\n' | '\r' => break,
            ' ' | '\t' if !bare => {}
            '\'' if !bare => value.extend(chars.by_ref().take_while(|&c| c != '\'')),
            '"' if !bare => {
                while let Some(c) = chars.next().filter(|&c| c != '"') {
                    match (c, if c == '\\' { chars.next() } else { None }) {
                        (_, Some('\n')) => {}
                        (_, Some(escaped @ ('\\' | '"' | '$' | '`'))) => value.push(escaped),
                        (c, other) => value.extend([c].into_iter().chain(other)),
                    }
                }
            }
            _ => {
                bare = true;
                value.extend(if c == '\\' {
                    chars.next().filter(|c| !matches!(c, '\n' | '\r'))
                } else {
                    Some(c)
                });
            }
        }
    }
    if bare { value.trim_end().to_owned() } else { value }
}

/// The arguments that a command line's words become.
pub fn expand(words: &[String], environment: &Environment) -> Vec<String> {
    let value = |name: &str| environment.get(name).map_or("", String::as_str);
    let mut arguments = Vec::new();
    for word in words {
        if let Some(name) = word.strip_prefix('$').filter(|name| !name.starts_with(['{', '$'])) {
            arguments.extend(split_words(value(name)));
            continue;
        }
        let mut argument = String::new();
        let mut rest = word.as_str();
        while let Some((before, after)) = rest.split_once('$') {
            argument.push_str(before);
            let (text, after) =
                match after.strip_prefix('{').and_then(|inner| inner.split_once('}')) {
                    Some((name, after)) => (value(name), after),
                    None => ("$", after.strip_prefix('$').unwrap_or(after)),
                };
            argument.push_str(text);
            rest = after;
        }
        arguments.push(argument + rest);
    }
    arguments
}

/// The last `ExecStart=` of a unit file, as written, with continued lines joined.
pub fn last_exec_start(unit_file: &str) -> Option<String> {
    let mut found = None;
    let mut in_service = false;
    let mut logical = String::new();
    for line in
        unit_file.lines().chain([""]).map(str::trim).filter(|line| !line.starts_with(['#', ';']))
    {
        let continued = (line.len() - line.trim_end_matches('\\').len()) % 2 == 1;
        if continued {
            logical = format!("{logical}{} ", &line[..line.len() - 1]);
            continue;
        }
        let whole = std::mem::take(&mut logical) + line;
        if whole.starts_with('[') {
            in_service = whole == "[Service]";
        } else if let Some((key, value)) = whole.split_once('=')
            && in_service
            && key.trim() == "ExecStart"
        {
            found = Some(value.trim().to_owned());
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn environment(text: &str) -> Environment {
        let mut environment = Environment::new();
        read_environment(text, &mut environment);
        environment
    }

    #[test]
    fn mount_units_are_named_as_systemd_names_them() {
        assert_eq!(mount_unit_name("/mnt/fast-ssd"), r"mnt-fast\x2dssd.mount");
        assert_eq!(mount_unit_name("/.a/.b c/é"), r"\x2ea-.b\x20c-\xc3\xa9.mount");
    }

    #[test]
    fn any_words_come_back_from_an_environment_file_unchanged() {
        let alphabet = ['a', ' ', '"', '\'', '\\', '$', '`', '%', '#', '=', '{', '}', 'é', ';'];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut word = || {
                (0..random.usize(..8)).map(|_| alphabet[random.usize(..alphabet.len())]).collect()
            };
            let words: Vec<String> = vec![word(), word(), word()];
            let file = assignment("ARGS", &join_words(&words));
            assert_eq!(expand(&["$ARGS".into()], &environment(&file)), words, "{file}");
        }
    }

    #[test]
    fn environment_files_are_read_as_people_write_them() {
        let read = environment(
            "# A=no\r\nA=--x=1 --y='a b' \r\n\nB = \"one \\\n two\"\nnothing\nC='$x'\nD=\nE=a\\\nb",
        );
        let expected =
            [("A", "--x=1 --y='a b'"), ("B", "one  two"), ("C", "$x"), ("D", ""), ("E", "ab")];
        assert_eq!(read, expected.map(|(name, value)| (name.to_owned(), value.to_owned())).into());
    }

    #[test]
    fn a_bare_variable_splits_and_a_braced_one_does_not() {
        let words = ["$A", "${A}", "--x=${B}$$", "$UNSET"].map(String::from);
        assert_eq!(expand(&words, &environment("A=a b\nB=c")), ["a", "b", "a b", "--x=c$"]);
    }

    #[test]
    fn the_last_exec_start_wins_and_lines_are_joined() {
        let unit = "[Service]\nExecStart=\nExecStart=/bin/kubelet \\\n# note\n  $A\n[X-Other]\nExecStart=/no\n";
        assert_eq!(last_exec_start(unit).as_deref(), Some("/bin/kubelet  $A"));
        assert_eq!(last_exec_start("[Service]\nExecStartPre=/bin/true\n"), None);
    }
}
