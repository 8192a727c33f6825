//! What an unfilled template looks like.

/// Opening and closing marks, the longer openings first.
const MARKS: [(&str, &str); 7] =
    [("{{", "}}"), ("{%", "%}"), ("%{", "}"), ("${", "}"), ("$(", ")"), ("{", "}"), ("<", ">")];
const LONGEST: usize = 120;

/// The first placeholder in a value.
pub fn find(text: &str) -> Option<&str> {
    text.match_indices(['{', '%', '$', '<']).find_map(|(start, _)| {
        let rest = &text[start..text.floor_char_boundary(start + LONGEST)];
        enclosed(rest).or_else(|| shell_variable(rest))
    })
}

fn enclosed(text: &str) -> Option<&str> {
    let (open, close) = MARKS.into_iter().find(|(open, _)| text.starts_with(open))?;
    let (inside, _) = text[open.len()..].split_once(close)?;
    // `<` is also the sign of an eviction threshold, and `{` the start of JSON.
    let is_name = inside.starts_with(|c: char| c.is_alphabetic() || "%_".contains(c));
    (open.len() > 1 || is_name).then(|| &text[..open.len() + inside.len() + close.len()])
}

fn shell_variable(text: &str) -> Option<&str> {
    let name =
        text.strip_prefix('$').filter(|it| it.starts_with(|c: char| c.is_ascii_alphabetic()))?;
    let length = name.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(name.len());
    Some(&text[..=length])
}

/// `NODE_IP` or `10.x.x.x`. It could be a label's value, so this is only for names and addresses.
pub fn is_bare(text: &str) -> bool {
    let is_shouted = text.contains('_') && !text.contains(|c: char| c.is_lowercase());
    let is_masked = text.split('.').count() == 4
        && text.contains(['x', 'X'])
        && text.chars().all(|c| c.is_ascii_digit() || ".xX".contains(c));
    is_shouted || is_masked
}

/// The line, from 1, of the template that made a parser fail at line `failed`.
pub fn line_of_template(text: &str, failed: usize) -> Option<usize> {
    let lines = || (1..).zip(text.lines().map(str::trim));
    let is_code = |line: &str| !line.is_empty() && !line.starts_with('#');
    let has_mark = |line: &str| ["{{", "{%", "%{", "${", "<%"].iter().any(|it| line.contains(it));
    let before = lines().take(failed.saturating_sub(1)).filter(|(_, line)| is_code(line)).last();
    let mut nearby = lines().skip(failed.saturating_sub(1)).take(1).chain(before);
    nearby.find(|(_, line)| has_mark(line)).map(|(number, _)| number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_told_from_values() {
        for (text, found) in [
            ("w-${N}.a", "${N}"),
            ("{{ ip }}", "{{ ip }}"),
            ("{IP}", "{IP}"),
            ("<the first é address>", "<the first é address>"),
            ("a=$PODS,b", "$PODS"),
        ] {
            assert_eq!(find(text), Some(found));
        }
        for text in ["memory.available<1Gi,nodefs.available<10%", "{\"a\": 1}", "25%", "$", "é{"] {
            assert_eq!(find(text), None, "{text}");
        }
    }
}
